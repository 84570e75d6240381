"""The addresses of functions and data that come from ctypes, cffi, numba or a capsule."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import sys
from typing import Any

import numpy as np

_SIGNATURE = "int kernel(ge_context*)"
# Cython names a capsule after the function's signature.
_CAPSULE_NAME = re.compile(r"ge_kernel|int \([\w ]+\*\)")
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_BY_REFERENCE = type(ctypes.byref(ctypes.c_int()))


def _is_capsule(value: object) -> bool:
    return type(value).__name__ == "PyCapsule"


def _cffi_backend(value: object) -> Any:
    backend = sys.modules.get("_cffi_backend")
    return backend.FFI() if backend and isinstance(value, backend.FFI.CData) else None


def _pinned(address: int) -> int:
    """Keeps the library at this address loaded. cffi's pointers don't, and cffi unloads it."""
    info = (ctypes.c_char_p * 4)()  # a Dl_info, which starts with the path
    if ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), info) and info[0]:
        with contextlib.suppress(OSError):  # the program itself
            ctypes.CDLL(os.fsdecode(info[0]), os.RTLD_NOLOAD)
    return address


def _is_ctypes_pointer(kind: Any) -> bool:
    return issubclass(kind, ctypes.c_void_p | ctypes.c_char_p | ctypes._Pointer)


def _check_signature(fits: bool, found: object) -> None:
    if not fits:
        raise TypeError(f"a native kernel is `{_SIGNATURE}`, not {found}")


def is_numba_cfunc(function: Any) -> bool:
    return type(function).__module__.startswith("numba.") and hasattr(function, "address")


def _function_pointer(function: Any) -> int | None:
    """The address of a kernel in any supported form, after checking its signature."""
    if is_numba_cfunc(function):
        function = function.ctypes
    if isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        arguments = function.argtypes  # None for a library's function that nobody has declared
        _check_signature(
            function.restype is ctypes.c_int
            and (arguments is None or [*map(_is_ctypes_pointer, arguments)] == [True]),
            f"a function from {arguments} to {function.restype}",
        )
        return ctypes.cast(function, ctypes.c_void_p).value
    if ffi := _cffi_backend(function):
        kind = ffi.typeof(function)
        _check_signature(
            kind.kind == "function"
            and kind.result.cname in ("int", "int32_t")
            and [argument.kind for argument in kind.args] == ["pointer"],
            kind.cname,
        )
        return _pinned(int(ffi.cast("uintptr_t", function)))
    if _is_capsule(function):
        name = _capsule_name(function)
        fits = name is None or _CAPSULE_NAME.fullmatch(name.decode("latin-1")) is not None
        _check_signature(fits, f"a capsule named {name!r}; name it 'ge_kernel'")
        return int(_capsule_pointer(function, name))
    raise TypeError(
        "a native kernel is a ctypes or cffi function pointer, a capsule, or a numba cfunc or "
        f"njit function, not {type(function).__name__}. Give a Python function to g.call as it "
        "is; for a function of a cffi module, use ffi.addressof(lib, name)"
    )


def function_address(function: Any) -> int:
    address = _function_pointer(function)
    if not address:
        raise ValueError("a native kernel can't be a null pointer")
    return address


def data_address(data: Any) -> tuple[int, object]:
    """The address that a pointer holds, or that of a buffer's bytes; and what keeps it valid."""
    if data is None or isinstance(data, int | np.integer):
        if not 0 <= int(data or 0) < 1 << 64:
            raise ValueError(f"user_data {data} is not an address")
        return int(data or 0), None
    if _is_ctypes_pointer(type(data)) or isinstance(data, _BY_REFERENCE | ctypes._CFuncPtr):  # type: ignore[attr-defined]
        return ctypes.cast(data, ctypes.c_void_p).value or 0, data
    if ffi := _cffi_backend(data):
        return _pinned(int(ffi.cast("uintptr_t", data))), data
    if _is_capsule(data):
        return int(_capsule_pointer(data, _capsule_name(data))), data
    try:
        view = memoryview(data)
    except TypeError:
        raise TypeError(
            "user_data is None, an address, a pointer, a capsule or a buffer, "
            f"not {type(data).__name__}"
        ) from None
    if not view.c_contiguous:
        raise ValueError("a buffer given as user_data must be contiguous")
    # The array holds the export, so the buffer can't be resized.
    array = np.frombuffer(view, np.uint8)
    return array.ctypes.data, array
