"""Serialises a function whose weights are stand-ins. It uses coremltools' private exporter."""

from functools import cache
from typing import Any

from coremltools.converters.mil.backend.mil.helper import (
    create_file_value_tensor,
    create_immediate_value,
    types_to_proto_primitive,
)
from coremltools.converters.mil.backend.mil.load import MILProtoExporter
from coremltools.converters.mil.mil import Function, Program, Var
from coremltools.converters.mil.mil.types import type_mapping

SPECIFICATION_VERSION = 9
OPSET = "CoreML8"
WEIGHTS_FOLDER = "@model_path/weights/"

_describe = type_mapping.get_type_info
_describe_class = cache(_describe)
# Each `is_tensor` would describe its type afresh, which is a fifth of the time that a graph takes.
type_mapping.get_type_info = lambda kind: _describe_class(kind) if isinstance(kind, type) else _describe(kind)


class _PlannedExporter(MILProtoExporter):
    """Points each stand-in at its planned record, and keeps every other constant inside the protobuf."""

    def __init__(self, records: dict[str, tuple[str, int]]) -> None:
        # It would validate the functions of its program, which d3pack's static checker does far faster.
        super().__init__(Program(), weights_dir="", specification_version=SPECIFICATION_VERSION)
        self.records = records
        self.resolved: set[str] = set()

    # `create_file_value` would be the natural hook, but it never sees constants of under ten elements.
    def get_milproto_value(self, var: Var) -> Any:
        if var.name not in self.records:
            return create_immediate_value(var)
        self.resolved.add(var.name)
        file, offset = self.records[var.name]
        return create_file_value_tensor(
            file_name=WEIGHTS_FOLDER + file,
            offset=offset,
            dim=var.shape,
            data_type=types_to_proto_primitive(var.dtype),
        )


def serialise(function: Function, records: dict[str, tuple[str, int]]) -> bytes:
    """The function as a MIL protobuf; `records` gives the file and the offset of each stand-in."""
    exporter = _PlannedExporter(records)
    # `export` insists on the native blob writer, which is not needed here.
    message = exporter.convert_function(function, OPSET)
    if unresolved := sorted(records.keys() - exporter.resolved):
        raise ValueError(f"stand-ins were never exported: {unresolved}")
    return bytes(message.SerializeToString())
