"""The entry point that Rust calls."""

import json

import coremltools as ct
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Function, types

from d3pack_graphs import text, vision
from d3pack_graphs.builder import Builder
from d3pack_graphs.export import serialise


def build_function(kind: str, size: int, config_json: bytes, tensors_json: bytes) -> bytes:
    """One graph as a serialised MIL function, from the bundle's config and its weight file's tensors."""
    module = {"text": text, "vision": vision}[kind]
    config, builder = json.loads(config_json), Builder(json.loads(tensors_json))
    dtype = types.string_to_builtin(module.INPUT_TYPE)
    shapes = module.inputs(config, size)
    placeholders = {name: mb.placeholder(shape, dtype) for name, shape in shapes.items()}
    with Function(placeholders, opset_version=ct.target.iOS18) as function:
        function.set_outputs([module.build(builder, config, function.inputs)])
    if builder.unused:
        raise ValueError(f"the graph does not use {sorted(builder.unused)}")
    return serialise(function, builder.records)
