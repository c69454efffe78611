"""The gRPC messages: the protocol's own, and those of Triton's repository extension."""

from typing import Any, TypeVar

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

from softwood_service.errors import BadRequest, TooLarge

Message = TypeVar("Message")

MOST_FIELDS = 100_000
"""At the top level of a message. Two bytes can make one, which takes a hundred when parsed."""

# The protocol's package lacks these. Fields that the server does not read are left out.
_REPOSITORY = """
name: "repository.proto" syntax: "proto3"
message_type { name: "IndexRequest" field { name: "ready" number: 2 type: TYPE_BOOL } }
message_type {
  name: "IndexEntry"
  field { name: "name" number: 1 type: TYPE_STRING }
  field { name: "version" number: 2 type: TYPE_STRING }
  field { name: "state" number: 3 type: TYPE_STRING }
  field { name: "reason" number: 4 type: TYPE_STRING }
}
message_type {
  name: "IndexResponse"
  field { name: "models" number: 1 label: LABEL_REPEATED type_name: ".IndexEntry" }
}
message_type { name: "Parameter" field { name: "key" number: 1 type: TYPE_STRING } }
message_type {
  name: "Order"
  field { name: "repository_name" number: 1 type: TYPE_STRING }
  field { name: "model_name" number: 2 type: TYPE_STRING }
  field { name: "parameters" number: 3 label: LABEL_REPEATED type_name: ".Parameter" }
}
message_type {
  name: "Obeyed"
  field { name: "model_name" number: 1 type: TYPE_STRING }
  field { name: "done" number: 2 type: TYPE_BOOL }
}
"""
_pool = descriptor_pool.DescriptorPool()
_pool.Add(text_format.Parse(_REPOSITORY, descriptor_pb2.FileDescriptorProto()))


def _message(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(name))


IndexRequest, IndexResponse = _message("IndexRequest"), _message("IndexResponse")
Order, Obeyed = _message("Order"), _message("Obeyed")


def parse(kind: type[Message], data: bytes) -> Message:
    if len(data) > 2 * MOST_FIELDS and _has_too_many_fields(data):
        raise TooLarge(f"the message has more than {MOST_FIELDS:,} inputs, outputs and parameters")
    try:
        message: Message = kind.FromString(data)  # type: ignore[attr-defined]
    except DecodeError:
        raise BadRequest(f"the message is not a valid {kind.__name__}") from None
    return message


def _has_too_many_fields(data: bytes) -> bool:
    """Walk the wire format, which builds nothing. What is malformed is left to the parser."""
    at = 0
    for _ in range(MOST_FIELDS + 1):
        if at >= len(data):
            return False
        key, at = _varint(data, at)
        match key & 7:
            case 0:
                _, at = _varint(data, at)
            case 1 | 5 as fixed:
                at += 8 if fixed == 1 else 4
            case 2:
                length, at = _varint(data, at)
                at += length
    return True


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(data[at : at + 10]):
        value |= (byte & 127) << 7 * place
        if byte < 128:
            return value, at + place + 1
    return 0, len(data)
