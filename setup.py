"""Builds the Cython extensions, and the SIMD kernels once for each instruction-set tier."""

import os
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

PACKAGE = Path("ge_core")
SIMD = PACKAGE / "kernels" / "simd"
HEADERS = [str(path) for path in PACKAGE.rglob("*.h")]
INCLUDE_DIRS = [*map(str, (PACKAGE / "include", PACKAGE / "core", SIMD)), numpy.get_include()]
SIMD_SOURCE = str(SIMD / "tier.cpp")

# Contraction stays off so that a*b+c rounds twice, as in NumPy; kernels ask for FMA by name.
COMMON_FLAGS = ["-g0", "-ffp-contract=off", "-fno-math-errno"]
# Cython writes a converter for each public enum, whether or not the module uses it.
CYTHON_FLAGS = ["-O2", "-falign-loops=32", "-fno-plt", "-Wno-unused-function"]
SIMD_SOURCES = [str(path) for path in PACKAGE.rglob("*.[ch]pp")]
SIMD_FLAGS = ["-O2", "-std=c++17", "-fno-exceptions", "-fno-rtti", "-fvisibility=hidden"]
# Scratch arrays of run-time length keep the kernels' stacks small. Clang supports them, but warns.
SIMD_FLAGS += ["-Wno-vla"]
# Such as "thread", or "address,undefined". The Makefile's checks set it. It also checks bounds.
SANITIZERS = os.environ.get("GE_CORE_SANITIZE")
LINK_FLAGS = [f"-fsanitize={SANITIZERS}"] if SANITIZERS else []
if SANITIZERS:
    COMMON_FLAGS += [*LINK_FLAGS, "-g1", "-fno-sanitize-recover=all"]
TIER_FLAGS: dict[str, list[str]] = {"baseline": []}
if sysconfig.get_platform().endswith("x86_64"):
    TIER_FLAGS["avx2"] = ["-mavx2", "-mfma", "-mf16c"]
    TIER_FLAGS["avx512"] = ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mfma"]
elif sysconfig.get_platform() == "linux-aarch64":
    # GCC's early scheduling spills the largest GEMM tiles. Clang ignores the flag.
    TIER_FLAGS["baseline"] = ["-fno-schedule-insns", "-Wno-ignored-optimization-argument"]

DIRECTIVES = {
    "language_level": 3,
    "boundscheck": bool(SANITIZERS),
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
    "autotestdict": False,
    "freethreading_compatible": True,
}


class BuildWithTiers(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()

    def build_extension(self, ext: Extension) -> None:
        if ext.name == "ge_core.kernels.simd._simd":
            ext.extra_objects = [self._compile_tier(tier) for tier in TIER_FLAGS]
        super().build_extension(ext)

    def _compile_tier(self, tier: str) -> str:
        (compiled,) = self.compiler.compile(
            [SIMD_SOURCE],
            output_dir=os.path.join(self.build_temp, tier),
            macros=[("GE_TIER", tier)],
            include_dirs=INCLUDE_DIRS,
            extra_postargs=[*COMMON_FLAGS, *SIMD_FLAGS, *TIER_FLAGS[tier]],
        )
        return str(compiled)


def extension(source: Path) -> Extension:
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        include_dirs=INCLUDE_DIRS,
        depends=[*HEADERS, *SIMD_SOURCES] if source.stem == "_simd" else HEADERS,
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
            ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
            ("GE_X86_TIERS", str(int("avx2" in TIER_FLAGS))),
        ],
        extra_compile_args=[*CYTHON_FLAGS, *COMMON_FLAGS],
        libraries=["m", "pthread"],  # before glibc 2.34, threads have a library of their own
        extra_link_args=LINK_FLAGS,
    )


setup(
    ext_modules=cythonize(
        [extension(source) for source in sorted(PACKAGE.rglob("_*.pyx"))],
        build_dir="build/cython",
        compiler_directives=DIRECTIVES,
    ),
    cmdclass={"build_ext": BuildWithTiers},
)
