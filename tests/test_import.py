import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ge_core as ge
from ge_core.engines import tiers
from tests.support import run_script

SHOW_TIER = "import ge_core as ge; print(ge.Graph().compile().explain().isa)"


def run_python(code, isa=""):
    environment = {**os.environ, "GE_CORE_ISA": isa}
    return subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )


def test_the_fastest_tier_is_the_default():
    assert run_python(SHOW_TIER).stdout.strip() == list(tiers.USABLE)[-1]


@pytest.mark.parametrize("name", ["baseline", "avx2", "avx512", "mmx"])
def test_a_tier_can_be_forced_if_the_processor_has_it(name):
    result = run_python(SHOW_TIER, name)
    if name in tiers.USABLE:
        assert result.stdout.strip() == name
    else:
        assert f"ImportError: GE_CORE_ISA is '{name}'" in result.stderr


def test_the_import_leaves_the_rest_until_it_is_used():
    loaded = run_python("import sys, ge_core; print(*sys.modules)").stdout.split()
    assert not {"onnx", "ge_core.compiler", "ge_core.tracing"} & {*loaded}
    code = "import sys; from ge_core import *; print('onnx' in sys.modules, callable(jit))"
    assert run_python(code).stdout == "False True\n"


def test_any_name_may_be_the_first_that_is_used():
    run_script("""
        for name in [*ge.__all__, "onnx"]:
            if not (child := os.fork()):
                os._exit(name not in repr(getattr(ge, name)))
            assert os.waitpid(child, 0)[1] == 0, name
        assert {*ge.__all__} < {*dir(ge)} and not hasattr(ge, "absent")
    """)


def test_threads_may_enter_by_different_doors_at_once():
    run_script("""
        import random, sys
        from concurrent.futures import ThreadPoolExecutor
        from importlib import import_module
        sys.setswitchinterval(1e-5)
        names = ["NativeKernel", "register_op", "Mode", "Graph", "scan", "KernelContext"]
        # As an import statement, or a pickle, does.
        modules = ["onnx", "runtime.executor", "tracing.jit", "tracing.stream"]
        def enter(door):
            return getattr(ge, door) if door in names else import_module(f"ge_core.{door}")
        for seed in range(12):
            if not (child := os.fork()):
                doors = random.Random(seed).sample(names + modules, 10)
                with ThreadPoolExecutor(10) as pool:
                    assert all(pool.map(enter, doors))
                os._exit(int(ge.jit(np.sin)(0.0)))
            assert os.waitpid(child, 0)[1] == 0, seed
    """)


def test_the_package_has_what_users_compile_and_check_against():
    package = Path(ge.__file__).parent
    stubs = [path.with_name(path.name.partition(".")[0] + ".pyi") for path in package.rglob("*.so")]
    assert stubs and Path(ge.get_include(), "ge_kernel.h").is_file()
    for name in ["py.typed", "kernel.pxd", "_chain.pxd", "_sched.pxd", *stubs]:
        assert (package / name).is_file()


@pytest.mark.unsanitized
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it relies on glibc's versions")
def test_the_extensions_link_every_library_that_they_use():
    """The linker gives a version to each symbol that it finds. Only Python's should have none."""
    extensions = Path(ge.__file__).parent.rglob("*.so")
    listing = subprocess.check_output(["nm", "--dynamic", *extensions], text=True)
    unversioned = re.findall(r" U (\w+)$", listing, re.MULTILINE)
    assert unversioned
    assert not {name for name in unversioned if not name.startswith(("Py", "_Py"))}
