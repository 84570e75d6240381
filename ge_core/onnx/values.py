"""OrtValue: an input or output in the wrapper that onnxruntime's interface passes around."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ge_core.errors import InputError
from ge_core.graph.types import OBJECT, Array, DType, describe
from ge_core.onnx.protos import code_of, dtype_of, tensor_type, type_name
from ge_core.onnx.statuses import BINDING, raise_widened


def refuse(message: str) -> NoReturn:
    """Raises an InputError of the types that onnxruntime has for a misused value or binding."""
    raise_widened(InputError(message), BINDING)


def check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        refuse(f"ge_core runs on the CPU, not on {device_type!r}")


def element_dtype(element_type: Any) -> DType:
    """The dtype for ONNX's number of an element type, or for what NumPy takes as a dtype."""
    try:
        is_code = isinstance(element_type, numbers.Integral)
        return dtype_of(int(element_type) if is_code else code_of(np.dtype(element_type)))
    except (KeyError, ValueError, TypeError):
        refuse(f"{element_type!r} is not an element type of ONNX")


def _type_name_of(value: Any) -> str:
    if isinstance(value, list):
        return f"seq({_type_name_of(value[0]) if value else 'tensor(undefined)'})"
    if isinstance(value, dict):
        key, item = next(iter(value.items()), (0, 0.0))
        items = {str: "string", int: "int64"}.get(type(item), "float")
        return f"map({'string' if isinstance(key, str) else 'int64'},tensor({items}))"
    return type_name(tensor_type(value.dtype, None))


class _Exporter(NamedTuple):
    """Offers a DLPack capsule to NumPy, which takes only objects that can make one."""

    capsule: Any

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


class OrtValue:
    """Holds an array, a sequence, a map or nothing. Made by its static methods, and by sessions."""

    __slots__ = ("_content",)

    def __init__(self, content: Any) -> None:
        self._content = content

    @staticmethod
    def ortvalue_from_numpy(
        numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """Shares the array's memory if the array is in C order, and else copies it."""
        check_device(device_type)
        if not isinstance(numpy_obj, np.ndarray):
            refuse(f"an OrtValue is made of an array, not of a {type(numpy_obj).__name__}")
        is_text = numpy_obj.dtype.kind in "OU"
        dtype = OBJECT if is_text else element_dtype(numpy_obj.dtype.newbyteorder("="))
        return OrtValue(np.asarray(numpy_obj, dtype, order="C"))

    @staticmethod
    def ortvalue_from_numpy_with_onnx_type(data: Array, /, onnx_element_type: int) -> OrtValue:
        """Reads the array's bits as another type of the same size, such as bfloat16."""
        dtype = element_dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize or dtype.hasobject or data.dtype.hasobject:
            refuse(f"the elements of a {data.dtype} array can't be read as {dtype}")
        return OrtValue(np.asarray(data, order="C").view(dtype))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        check_device(device_type)
        dtype = element_dtype(element_type)
        return OrtValue(np.full(shape, "", dtype) if dtype.hasobject else np.zeros(shape, dtype))

    @staticmethod
    def from_dlpack(data: Any, /) -> OrtValue:
        """Takes a tensor of any library, or a capsule, as PyTorch's `to_dlpack` gives."""
        source: Any = _Exporter(data) if type(data).__name__ == "PyCapsule" else data
        return OrtValue.ortvalue_from_numpy(np.from_dlpack(source))

    def numpy(self) -> Array:
        """The tensor itself, not a copy."""
        if not self.is_tensor():
            refuse(f"this OrtValue holds {self._description()}, not a tensor")
        array: Array = self._content
        return array

    def update_inplace(self, data: Array | OrtValue) -> None:
        """Overwrites the tensor with as many elements of the same dtype."""
        target, source = self.numpy(), np.asarray(data)
        if (source.dtype, source.size) != (target.dtype, target.size):
            got = describe(source.dtype, source.shape)
            refuse(f"an OrtValue of {describe(target.dtype, target.shape)} can't take {got}")
        target[...] = source.reshape(target.shape)

    def shape(self) -> list[int]:
        return [*self.numpy().shape]

    def data_type(self) -> str:
        """The type as onnxruntime spells it, such as "tensor(float)"."""
        return _type_name_of(self._content if self.has_value() else self.numpy())

    def element_type(self) -> int:
        """ONNX's number for the tensor's dtype."""
        return code_of(self.numpy().dtype)

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, np.ndarray)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        items = self._content
        return isinstance(items, list) and all(isinstance(item, np.ndarray) for item in items)

    def _description(self) -> str:
        return self.data_type() if self.has_value() else "nothing"

    def __repr__(self) -> str:
        return f"<OrtValue of {self._description()}>"

    # Through these protocols `session.run`, NumPy and PyTorch read the tensor with no copy.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()


def content_of(value: Any) -> Any:
    """What an OrtValue holds. Any other value stands for itself."""
    return value._content if isinstance(value, OrtValue) else value
