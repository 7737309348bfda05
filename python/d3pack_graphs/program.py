"""The entry point that Rust calls."""

import json

import coremltools as ct
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Function, types

from d3pack_graphs import text, vision
from d3pack_graphs.builder import Builder
from d3pack_graphs.export import serialise


def build_function(order_json: str) -> bytes:
    """One graph as a serialised MIL function.

    The order has the graph's `spec`, the model's shapes as `config`, and the `tensors` of its weight files.
    """
    order = json.loads(order_json)
    spec, config, builder = order["spec"], order["config"], Builder(order["tensors"])
    dtype, layers = types.string_to_builtin(spec["input_type"]), spec["layers"]
    placeholders = {name: mb.placeholder(tuple(shape), dtype) for name, shape in spec["inputs"]}
    with Function(placeholders, opset_version=ct.target.iOS18) as function:
        if layers is None:
            output = vision.build(builder, config, function.inputs, spec["output"])
        else:
            own = range(layers["start"], layers["end"])
            output = text.build(builder, config, function.inputs, own, spec["output"])
        function.set_outputs([output])
    if builder.unused:
        raise ValueError(f"the graph does not use {sorted(builder.unused)}")
    return serialise(function, builder.records)
