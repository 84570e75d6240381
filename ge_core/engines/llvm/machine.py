"""Turns LLVM source into machine code in this process, and frees it."""

from __future__ import annotations

import functools
import itertools
from typing import Any

from ge_core import forks, tuning
from ge_core.engines.llvm.source import KERNEL

_USUAL_UNSWITCH_THRESHOLD = 50
_numbers = itertools.count()
_unfreed: list[Any] = []


@functools.cache
def _compilers() -> tuple[Any, Any, Any]:
    """llvmlite's binding, a target machine for this processor, and a linker."""
    llvm = forks.imported("llvmlite.binding")
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()

    def machine() -> Any:
        return llvm.Target.from_default_triple().create_target_machine(
            llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), 2, jit=True
        )

    return llvm, machine(), llvm.create_lljit_compiler(machine())


def _optimise(module: Any) -> None:
    llvm, machine, _ = _compilers()
    with llvm.create_pipeline_tuning_options(speed_level=3) as options:
        options.loop_vectorization = options.slp_vectorization = False
        builder = llvm.create_pass_builder(machine, options)
        with builder, builder.getModulePassManager() as passes:
            # The setting is the whole process's, and numba may share it.
            llvm.set_option("", f"-unswitch-threshold={tuning.UNSWITCH_THRESHOLD}")
            try:
                passes.run(module, builder)
            finally:
                llvm.set_option("", f"-unswitch-threshold={_USUAL_UNSWITCH_THRESHOLD}")


class MachineCode:
    """A compiled kernel, whose `address` is valid for as long as this object lives. llvmlite has a
    lock of its own, so a fork must wait for every use of it."""

    def __init__(self, source: str, needs_passes: bool) -> None:
        with forks.delayed:
            _unfreed.clear()
            llvm, machine, linker = _compilers()
            # A context keeps every type and constant that it has seen.
            with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
                module.verify()
                if needs_passes:
                    _optimise(module)
                image = machine.emit_object(module)
            builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
            self._library = builder.export_symbol(KERNEL).link(linker, f"region{next(_numbers)}")
            self.address: int = self._library[KERNEL]

    def __del__(self) -> None:
        _unfreed.append(vars(self).pop("_library", None))
        # It can't wait, since the collector may run this while the thread holds llvmlite's lock.
        if forks.delayed.acquire(blocking=False):
            try:
                _unfreed.clear()
            finally:
                forks.delayed.release()
