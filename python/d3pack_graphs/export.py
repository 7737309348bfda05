"""Serialises a function whose weights are stand-ins. The only user of coremltools' private exporter."""

from typing import Any

from coremltools.converters.mil.backend.mil.helper import (
    create_file_value_tensor,
    create_immediate_value,
    types_to_proto_primitive,
)
from coremltools.converters.mil.backend.mil.load import MILProtoExporter
from coremltools.converters.mil.mil import Function, Program, Var

SPECIFICATION_VERSION = 9
OPSET = "CoreML8"
WEIGHT_FILE = "@model_path/weights/weight.bin"


class _PlannedExporter(MILProtoExporter):
    """Points each stand-in at its planned record, and keeps every other constant inside the protobuf."""

    def __init__(self, program: Program, records: dict[str, int]) -> None:
        super().__init__(program, weights_dir="", specification_version=SPECIFICATION_VERSION)
        self.records = records
        self.resolved: set[str] = set()

    # `create_file_value` would be the natural hook, but it never sees constants of under ten elements.
    def get_milproto_value(self, var: Var) -> Any:
        if var.name not in self.records:
            return create_immediate_value(var)
        self.resolved.add(var.name)
        return create_file_value_tensor(
            file_name=WEIGHT_FILE,
            offset=self.records[var.name],
            dim=var.shape,
            data_type=types_to_proto_primitive(var.dtype),
        )


def serialise(function: Function, records: dict[str, int]) -> bytes:
    """The function as a MIL protobuf; `records` gives the record offset of each stand-in constant."""
    program = Program()
    program.add_function("main", function)
    exporter = _PlannedExporter(program, records)
    # `export` insists on the native blob writer, which is not needed here.
    message = exporter.convert_function(function, OPSET)
    if unresolved := sorted(records.keys() - exporter.resolved):
        raise ValueError(f"stand-ins were never exported: {unresolved}")
    return bytes(message.SerializeToString())
