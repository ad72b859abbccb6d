"""A large `StepRequest`, read without copying its tensors or trusting its shape.

Protobuf would copy each tensor twice while no other thread can run, and would make an object of
each of millions of empty ones. So the fields are walked here, and protobuf gets only the rest.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from believer.deploy.errors import InvalidRequest
from believer.v1 import agent_pb2 as pb

_MAX_FIELDS = 2048
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # By wire type.
_TENSORS = {
    field.number: field.name
    for field in pb.StepRequest.DESCRIPTOR.fields
    if field.message_type is pb.Tensor.DESCRIPTOR
}
_DATA, _VALUES = (pb.Tensor.DESCRIPTOR.fields_by_name[name].number for name in ("data", "values"))


class TensorView(NamedTuple):
    data: Any = b""
    values: Any = ()


class LargeRequest:
    """Has the attributes of a `StepRequest`. Raises `DecodeError` as that would."""

    def __init__(self, payload: bytes, max_other_bytes: int) -> None:
        self._fields_left = _MAX_FIELDS
        self._tensors: dict[str, list[TensorView]] = {name: [] for name in _TENSORS.values()}
        others = []
        for number, whole, contents in self._walk(memoryview(payload)):
            if number in _TENSORS and contents is not None:
                self._tensors[_TENSORS[number]].append(self._tensor(contents))
            else:
                others.append(whole)
        if sum(map(len, others)) > max_other_bytes:
            raise InvalidRequest("the step names more lanes than a session can have")
        self._others = pb.StepRequest.FromString(b"".join(others))

    def __getattr__(self, name: str) -> Any:
        if name not in self._tensors:
            return getattr(self._others, name)
        tensors = self._tensors[name]
        return tensors if name == "observation" else tensors[-1] if tensors else TensorView()

    def HasField(self, name: str) -> bool:
        return bool(self._tensors[name])

    def _tensor(self, message: memoryview) -> TensorView:
        fields = list(self._walk(message))
        if len(fields) == 1 and (contents := fields[0][2]) is not None:
            if fields[0][0] == _DATA:
                return TensorView(data=contents)
            if fields[0][0] == _VALUES and len(contents) % 8 == 0:
                return TensorView(values=contents.cast("d"))
        tensor = pb.Tensor.FromString(bytes(message))  # No usual encoder writes it this way.
        return TensorView(tensor.data, tensor.values)

    def _walk(self, message: memoryview) -> Iterator[tuple[int, memoryview, memoryview | None]]:
        """Each field's number, its whole encoding, and its contents if they have a length."""
        end = 0
        while (start := end) < len(message):
            self._fields_left -= 1
            if self._fields_left < 0:
                raise InvalidRequest(
                    f"the step has over {_MAX_FIELDS} fields: send one tensor for each field of "
                    "the observation, and pack repeated numbers"
                )
            tag, end = _varint(message, start)
            wire_type, contents = tag & 7, None
            if wire_type == _DELIMITED:
                size, end = _varint(message, end)
                contents, end = message[end : end + size], end + size
            elif wire_type == _VARINT:
                end = _varint(message, end)[1]
            elif wire_type in _FIXED_BYTES:
                end += _FIXED_BYTES[wire_type]
            else:
                raise DecodeError
            if end > len(message):
                raise DecodeError
            yield tag >> 3, message[start:end], contents


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for index, byte in enumerate(message[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise DecodeError
