"""The entry point that Rust calls."""

import json

import coremltools as ct
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Function, types

from d3pack_graphs import text, vision
from d3pack_graphs.builder import Builder
from d3pack_graphs.export import serialise


def build_function(
    size: int, layers: tuple[int, int] | None, config_json: bytes, tensors_json: bytes
) -> bytes:
    """One graph as a serialised MIL function, from the bundle's config and its weight file's tensors.

    It is the text model's from the first of `layers` to before the second, or without them the tower's.
    """
    config, builder = json.loads(config_json), Builder(json.loads(tensors_json))
    if layers is None:
        shapes, dtype = vision.inputs(config, size), types.fp32
    else:
        shapes, dtype = text.inputs(config, size, range(*layers)), types.fp16
    placeholders = {name: mb.placeholder(shape, dtype) for name, shape in shapes.items()}
    with Function(placeholders, opset_version=ct.target.iOS18) as function:
        if layers is None:
            output = vision.build(builder, config, function.inputs)
        else:
            output = text.build(builder, config, function.inputs, range(*layers))
        function.set_outputs([output])
    if builder.unused:
        raise ValueError(f"the graph does not use {sorted(builder.unused)}")
    return serialise(function, builder.records)
