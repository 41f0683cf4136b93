"""Parses requests, but none that would stall the event loop to no purpose."""

from typing import TypeVar

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import DecodeError, Message

from sonolock.core.errors import InvalidInputError, LimitError

R = TypeVar("R", bound=Message)

# Pixels are only copied, but the same megabytes of tiny fields take seconds and gigabytes to parse.
MAX_STRUCTURE_BYTES = 1 << 20
_FIELD_BYTES = 256  # the least that a field counts for, which bounds the walk itself
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}


def parse(kind: type[R], data: bytes) -> R:
    try:
        if len(data) > MAX_STRUCTURE_BYTES:
            _spend(memoryview(data), kind.DESCRIPTOR, MAX_STRUCTURE_BYTES)  # type: ignore[arg-type]
        return kind.FromString(data)
    except (DecodeError, LookupError):
        raise InvalidInputError(f"the message is not a {kind.__name__}") from None


def _spend(data: memoryview, descriptor: Descriptor, budget: int) -> int:
    """Walk a serialized message, and return what its fields leave of a budget. `bytes` are free."""
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        field, wire_type = descriptor.fields_by_number.get(tag >> 3), tag & 7
        if wire_type in (_VARINT, _DELIMITED):
            value, at = _varint(data, at)
            size = value if wire_type == _DELIMITED else 0
        else:
            size = _FIXED_BYTES[wire_type]
        budget -= _FIELD_BYTES
        if field and field.message_type and size > _FIELD_BYTES:
            budget = _spend(data[at : at + size], field.message_type, budget)
        elif not field or field.type != FieldDescriptor.TYPE_BYTES:
            budget -= size
        if budget < 0:
            raise LimitError("a message this large may hold little but pixels or a library")
        at += size
    return budget


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        value |= (data[at + index] & 127) << 7 * index
        if data[at + index] < 128:
            return value, at + index + 1
    raise DecodeError
