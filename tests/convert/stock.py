"""Stock coremltools on d3pack's packages: each task at the end takes paths, and prints JSON."""

import json
import shutil
import sys
from pathlib import Path

import coremltools as ct
import coremltools.optimize.coreml as cto
import numpy as np
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.frontend.milproto.load import load

WEIGHTS = "Data/com.apple.CoreML/weights"


def program_of(package):
    """Apple's loader infers every type again and reads every blob."""
    spec = ct.utils.load_spec(str(package))
    return spec, load(spec, spec.specificationVersion, str(package / WEIGHTS))


def read(bundle):
    packages = sorted(bundle.glob("*.mlpackage"))
    for package in packages:
        spec, program = program_of(package)
        main = program.functions["main"]
        declared = spec.mlProgram.functions["main"].block_specializations["CoreML8"].operations
        shapes = {
            output.name: tuple(d.constant.size for d in output.type.tensorType.dimensions)
            for op in declared
            for output in op.outputs
        }
        inferred = {var.name: tuple(var.shape) for op in main.operations for var in op.outputs}
        assert all(inferred[name] == shape for name, shape in shapes.items())
        assert [feature.name for feature in spec.description.input] == list(main.inputs)
        ct.models.MLModel(str(package), skip_model_load=True)
    return [package.stem for package in packages]


def quantised_weights(program):
    """By the name of the `linear` that uses them."""
    linears = [op for op in program.functions["main"].operations if op.op_type == "linear"]
    return {op.name: op.weight.op for op in linears if op.weight.op.op_type != "const"}


def quantise(int8, fp16):
    config = cto.OpLinearQuantizerConfig(
        mode="linear_symmetric", dtype="int8", granularity="per_channel", weight_threshold=256
    )
    model = ct.models.MLModel(str(fp16), skip_model_load=True)
    model = cto.linear_quantize_weights(model, cto.OptimizationConfig(op_type_configs={"linear": config}))
    theirs = quantised_weights(load(model.get_spec(), 9, model.weights_dir))
    ours = quantised_weights(program_of(int8)[1])
    zero_rows = 0
    for name, weight in ours.items():
        assert theirs[name].offset is None
        np.testing.assert_array_equal(weight.scale.val, theirs[name].scale.val, name)
        # Where the scale is zero, so is every weight, whatever the values say.
        used = (weight.scale.val != 0) | ~theirs[name].data.val.any(axis=1, keepdims=True)
        assert (np.abs(weight.data.val.astype(int) - theirs[name].data.val) * used).max() <= 1, name
        zero_rows += int((~weight.data.val.any(axis=1)).sum())
    return {"matrices": len(ours), "zero_rows": zero_rows}


def decompress(package):
    weights = quantised_weights(program_of(package)[1]).values()
    return {op.name: op.materialized_val_inference().astype(float).ravel().tolist() for op in weights}


def reconvert(bundle):
    """Replaces each package by the result of the default passes and the stock writer."""
    for package in sorted(bundle.glob("*.mlpackage")):
        model = ct.convert(
            program_of(package)[1],
            minimum_deployment_target=ct.target.iOS18,
            compute_precision=ct.precision.FLOAT32,
            skip_model_load=True,
        )
        shutil.rmtree(package)
        model.save(str(package))


def pipeline(package):
    """A program and then non-maximum suppression, as an object detector is exported."""

    @mb.program(input_specs=[mb.TensorSpec(shape=(4, 16))])
    def scores(x):
        return mb.linear(x=x, weight=np.arange(256, dtype=np.float32).reshape(16, 16))

    model = ct.convert(scores, skip_model_load=True)
    spec = ct.proto.Model_pb2.Model(specificationVersion=model.get_spec().specificationVersion)
    spec.pipeline.models.append(model.get_spec())
    spec.pipeline.models.add(specificationVersion=5).nonMaximumSuppression.iouThreshold = 0.45
    ct.models.MLModel(spec, weights_dir=model.weights_dir, skip_model_load=True).save(str(package))


if __name__ == "__main__":
    task = {task.__name__: task for task in (read, quantise, decompress, reconvert, pipeline)}[sys.argv[1]]
    print(json.dumps(task(*map(Path, sys.argv[2:]))))
