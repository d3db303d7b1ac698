"""Declares the messages of config/planner.proto.

They are declared here rather than generated, since generated code is tied to a version of protobuf.
"""

from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pool, message_factory, text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from podyard.errors import BadInput

SERVICE, METHOD = "planner.SchedulePlanner", "BuildSchedulePlan"
MAX_BYTES = ("grpc.max_receive_message_length", 16 * 2**20)

_MESSAGES = """
name: "planner.proto"  package: "planner"  syntax: "proto3"
message_type {
  name: "SchedulePlanRequest"
  field { number: 1  name: "namespace"      type: TYPE_STRING }
  field { number: 2  name: "podSet"         type: TYPE_STRING }
  field { number: 3  name: "scheduledPod"   type: TYPE_STRING }
  field { number: 4  name: "eligibleNodes"  type: TYPE_STRING  label: LABEL_REPEATED }
}
message_type {
  name: "SchedulePlanResponse"
  field { number: 1  name: "assignments"  type_name: "AssignmentsEntry"  label: LABEL_REPEATED }
  nested_type {
    name: "AssignmentsEntry"  options { map_entry: true }
    field { number: 1  name: "key"    type: TYPE_STRING }
    field { number: 2  name: "value"  type: TYPE_STRING }
  }
}
"""

_pool = descriptor_pool.DescriptorPool()
_pool.Add(text_format.Parse(_MESSAGES, FileDescriptorProto()))


def _message(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"planner.{name}"))


Request, Response = _message("SchedulePlanRequest"), _message("SchedulePlanResponse")


def pem(file: Path | None) -> bytes | None:
    """Return the contents of a PEM file. gRPC would report a bad one only as a failed handshake."""
    if file is None:
        return None
    try:
        content = file.read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read {file}: {error.strerror}") from None
    if b"-----BEGIN " not in content:
        raise BadInput(f"{file} is not in PEM form")
    return content
