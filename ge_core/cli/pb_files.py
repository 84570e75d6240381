"""Reads ONNX's test data: `.pb` files of one value each, and the folders that hold them."""

from __future__ import annotations

import os
import re
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from ge_core.errors import GraphError, InputError
from ge_core.onnx.messages import TensorProto, onnx
from ge_core.onnx.protos import read_array


class Serialised(NamedTuple):
    """A `.pb` file doesn't say which kind of message it holds. The input's type decides."""

    path: str
    content: bytes

    def tensor_name(self) -> str | None:
        try:
            return str(TensorProto.FromString(self.content).name)
        except (DecodeError, UnicodeDecodeError):
            return None

    def value(self, type_name: str) -> Any:
        """The value, for an input of a type such as "seq(tensor(float))"."""
        kind = type_name.partition("(")[0]
        try:
            if kind == "tensor":
                return read_array(TensorProto.FromString(self.content))
            readers: dict[str, tuple[Any, Any]] = {
                "seq": (onnx.SequenceProto, onnx.numpy_helper.to_list),
                "map": (onnx.MapProto, onnx.numpy_helper.to_dict),
                "optional": (onnx.OptionalProto, onnx.numpy_helper.to_optional),
            }
            message, convert = readers[kind]
            return convert(message.FromString(self.content))
        except (DecodeError, GraphError, TypeError, ValueError, IndexError, KeyError):
            raise InputError(f"{self.path!r} is not a whole .pb file of a {type_name}") from None


def input_files(folder: str) -> list[str]:
    """The paths of input_0.pb, input_1.pb and so on, in order."""
    names = [name for name in os.listdir(folder) if re.fullmatch(r"input_\d+\.pb", name)]
    if not names:
        raise InputError(f"the folder {folder!r} has no input_0.pb")
    return [os.path.join(folder, name) for name in sorted(names, key=lambda x: (len(x), x))]
