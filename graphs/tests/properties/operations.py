"""Seeded MIL functions, with the value of every tensor in them.

Each operation is built twice: in the function, and on fp32 constants, where coremltools' value inference
gives its result. The operations in NUMPY have no value inference.
"""

import math
import random
from dataclasses import dataclass

import coremltools as ct
import numpy as np
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Function, types
from d3pack_graphs.export import serialise

TYPES = {"fp16": np.float16, "fp32": np.float32}
# Either side of the widths of the executor's vectors, tiles and tasks.
LONG_AXES = [7, 8, 9, 16, 17, 31, 32, 33, 63, 64, 65, 130]
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 65504.0, -65504.0, 2.0**-24, 1e-4]
DEQUANTISE = "constexpr_blockwise_shift_scale"


@dataclass
class Tensor:
    """An input, a constant or a result. Its variable is made when the function is."""

    name: str
    dtype: str
    value: np.ndarray
    is_constant: bool = False

    @property
    def shape(self):
        return self.value.shape


def depthwise(x, weight, pad, strides, dilations, **_):
    span = (weight.shape[2] - 1) * dilations[0] + 1
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), pad]), span, axis=2)
    return np.einsum("bclt,ct->bcl", windows[:, :, :: strides[0], :: dilations[0]], weight[:, 0])


NUMPY = {"silu": lambda x: x / (1 + np.exp(-x.astype(np.float64))), "conv": depthwise}


def resolved(argument, resolve):
    if isinstance(argument, tuple):
        return [resolve(tensor) for tensor in argument]
    return resolve(argument) if isinstance(argument, Tensor) else argument


def evaluate(kind, arguments):
    arguments = {
        name: resolved(argument, lambda tensor: tensor.value) for name, argument in arguments.items()
    }
    if kind == "cast":
        # The test rounds fp16 results itself, since the executor can also run without.
        arguments["dtype"] = "fp32"
    with Function({}, opset_version=ct.target.iOS18), np.errstate(all="ignore"):
        result = getattr(mb, kind)(**arguments)
        results = result if isinstance(result, list | tuple) else [result]
        values = [var.op.materialized_val_inference() if kind == DEQUANTISE else var.val for var in results]
        assert (values[0] is None) == (kind in NUMPY), f"NUMPY is wrong about {kind}"
        if kind in NUMPY:
            values = [NUMPY[kind](**arguments)]
    return [
        np.asarray(value, np.float32).reshape(var.shape) for value, var in zip(values, results, strict=True)
    ]


class Case:
    """A function under construction. With `whole_numbers`, fp32 computes it without any error."""

    def __init__(self, seed, whole_numbers=False):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.whole_numbers = whole_numbers
        self.sources, self.steps, self.results = [], [], []
        self.is_foreign = False

    def chance(self, probability):
        return self.rng.random() < probability

    def foreign(self):
        """Whether to take a valid form that the executor need not implement."""
        chosen = not self.whole_numbers and self.chance(0.12)
        self.is_foreign |= chosen
        return chosen

    def shape(self, rank=None, most=6000):
        shape = [self.rng.randint(1, 4) for _ in range(rank or self.rng.randint(1, 5))]
        for _ in range(self.rng.randint(0, 3)):
            longer = [*shape]
            longer[self.rng.randrange(len(shape))] = self.rng.choice(LONG_AXES)
            shape = longer if math.prod(longer) <= most else shape
        return shape

    def axis(self, x, axis):
        """The same axis, counted from either end."""
        return axis - self.rng.choice([0, x.value.ndim])

    def last_axis(self, x):
        return self.axis(x, self.rng.randrange(x.value.ndim) if self.foreign() else x.value.ndim - 1)

    def source(self, dtype, value, is_constant=True):
        value = np.asarray(value).astype(TYPES.get(dtype, dtype))
        value = value.astype(np.float32) if dtype in TYPES else value
        self.sources.append(Tensor(f"s{len(self.sources)}", dtype, value, is_constant))
        return self.sources[-1]

    def values(self, shape):
        return self.numbers.integers(-2, 3, shape) if self.whole_numbers else self.numbers.normal(size=shape)

    def operand(self, dtype, shape):
        """A tensor that exists already, a new input, or a constant."""
        like = [t for t in self.sources + self.results if (t.dtype, t.shape) == (dtype, tuple(shape))]
        like = [tensor for tensor in like if self.is_small(tensor)]
        if like and self.chance(0.5):
            return self.rng.choice(like)
        is_constant = not shape or (math.prod(shape) < 6000 and self.chance(0.3))
        return self.source(dtype, self.values(shape), is_constant)

    def is_small(self, tensor):
        return not self.whole_numbers or (np.abs(tensor.value).max() <= 100 and tensor.value.size <= 3000)

    def sprinkle(self, x, values):
        """Puts `values` here and there in a tensor that nothing has read yet."""
        if not self.whole_numbers and self.chance(0.5):
            chosen = self.numbers.choice(np.array(values, TYPES[x.dtype]), x.shape)
            x.value = np.where(self.numbers.random(x.shape) < 0.2, chosen, x.value).astype(np.float32)
        return x

    def broadcastable(self, shape, spare_axes):
        """A shape that broadcasts with `shape`, and may widen it."""
        shape = [self.rng.choice([size, size, 1] if size > 1 else [1, 1, 3]) for size in shape]
        if spare_axes and self.chance(0.2):
            return [2, *shape]
        return shape[self.rng.choice([0, self.rng.randint(0, len(shape))]) :]

    def op(self, kind, result_type, /, **arguments):
        values = evaluate(kind, arguments)
        name = f"r{len(self.steps)}"
        results = [Tensor(f"{name}_{index}", result_type, value) for index, value in enumerate(values)]
        self.steps.append((kind, name, arguments, results))
        self.results += [] if kind == DEQUANTISE else results
        return results[0]

    def finish(self):
        """The function, its inputs, its results with its output last, and whether it may be refused."""
        inputs = [tensor for tensor in self.sources if not tensor.is_constant]
        specs = {t.name: mb.placeholder(t.shape, types.string_to_builtin(t.dtype)) for t in inputs}
        with Function(specs, opset_version=ct.target.iOS18) as function, np.errstate(all="ignore"):
            made = dict(function.inputs)

            def variable(tensor):
                return made[tensor.name]

            for tensor in self.sources:
                if tensor.is_constant:
                    value = tensor.value.astype(TYPES.get(tensor.dtype, tensor.dtype))
                    made[tensor.name] = mb.const(val=value[()], name=tensor.name)
            for kind, name, arguments, results in self.steps:
                given = {key: resolved(value, variable) for key, value in arguments.items()}
                built = getattr(mb, kind)(**given, name=name)
                built = built if isinstance(built, list | tuple) else [built]
                made.update({tensor.name: var for tensor, var in zip(results, built, strict=True)})
            function.set_outputs([made[self.results[-1].name]])

        def described(tensors):
            return [(made[t.name].name, t.shape, t.value.ravel()) for t in tensors]

        return serialise(function, {}), described(inputs), described(self.results), self.is_foreign


def activation(kind):
    return lambda case, x: case.op(kind, x.dtype, x=case.sprinkle(x, [0, 9, -9, 30, -30, 1e4, -1e4, np.nan]))


def gelu(case, x):
    mode = "SIGMOID_APPROXIMATION" if case.foreign() else case.rng.choice(["EXACT", "TANH_APPROXIMATION"])
    case.op("gelu", x.dtype, x=case.sprinkle(x, [0, 4, -4, 30, -30, 1e4, -1e4]), mode=mode)


def rsqrt(case, x):
    x.value = np.abs(x.value)
    epsilon = case.source(x.dtype, case.rng.choice([0, 1e-6, 0.25]))
    case.op("rsqrt", x.dtype, x=case.sprinkle(x, SPECIAL), epsilon=epsilon)


def clip(case, x):
    low = case.values(())
    alpha, beta = case.source(x.dtype, low), case.source(x.dtype, low + case.rng.randint(1, 3))
    case.op("clip", x.dtype, x=case.sprinkle(x, SPECIAL), alpha=alpha, beta=beta)


def cast(case, x):
    dtype = case.rng.choice(list(TYPES))
    case.op("cast", dtype, x=case.sprinkle(x, [*SPECIAL, 1 + 2.0**-11, 1 + 3 * 2.0**-11, 65519]), dtype=dtype)


def binary(kind):
    def build(case, x):
        y = case.operand(x.dtype, case.broadcastable(x.shape, x.value.ndim < 5))
        x, y = case.rng.sample([case.sprinkle(x, SPECIAL), case.sprinkle(y, SPECIAL)], 2)
        case.op(kind, x.dtype, x=x, y=y)

    return build


def reduction(kind):
    def build(case, x):
        keep = x.value.ndim == 1 or case.chance(0.5)
        case.op(kind, x.dtype, x=x, axes=[case.last_axis(x)], keep_dims=keep)

    return build


def softmax(case, x):
    masks = case.rng.choice([[-1e4], [-np.inf], [40, -40], [65504, -65504]])
    case.op("softmax", x.dtype, x=case.sprinkle(x, masks), axis=case.last_axis(x))


def layer_norm(case, x):
    axis = case.last_axis(x)
    gamma, beta = (case.source(x.dtype, case.values(x.shape[axis])) for _ in range(2))
    epsilon = case.source(x.dtype, case.rng.choice([1e-3, 0.5]))
    case.op("layer_norm", x.dtype, x=x, axes=[axis], gamma=gamma, beta=beta, epsilon=epsilon)


def quantised(case, dtype, rows, columns):
    """Three bits of scale and seven of data, so that the products are exact in fp16 too."""
    blocks = columns if case.foreign() else 1
    data = case.source("int8", case.numbers.integers(-128, 128, (rows, columns)))
    scale = case.source(dtype, case.numbers.integers(0, 8, (rows, blocks)) / 512)
    offset = {"offset": case.source("int8", np.ones((rows, blocks)))} if case.foreign() else {}
    return case.op(DEQUANTISE, dtype, data=data, scale=scale, **offset)


def dequantise(case, x):
    weight = quantised(case, x.dtype, case.shape(1)[0], x.shape[-1])
    case.op("identity", x.dtype, x=weight)


def linear(case, x):
    [rows], columns = case.shape(1), x.shape[-1]
    if not case.whole_numbers and case.chance(0.5):
        weight = quantised(case, x.dtype, rows, columns)
    else:
        weight = case.source(x.dtype, case.values((rows, columns)))
    case.op("linear", x.dtype, x=x, weight=weight, bias=case.source(x.dtype, case.values(rows)))


def matmul(case, x):
    transpose_x, transpose_y = case.chance(0.5), case.chance(0.5)
    matrix = [x.shape[-2 if transpose_x else -1], case.shape(1)[0]]
    batch = case.broadcastable(x.shape[:-2], x.value.ndim < 5)
    y = case.operand(x.dtype, [*batch, *(matrix[::-1] if transpose_y else matrix)])
    case.op("matmul", x.dtype, x=x, y=y, transpose_x=transpose_x, transpose_y=transpose_y)


def conv(case, x):
    _, channels, length = x.shape
    pad = [case.rng.randint(0, 5), case.rng.randint(0, 5)]
    stride, dilation = case.rng.choice([(2, 1), (1, 2)]) if case.foreign() else (1, 1)
    taps = case.rng.randint(1, min(6, (length + sum(pad) - 1) // dilation + 1))
    shape = [channels, 1, taps]
    # MIL dilates only constant weights.
    weight = case.operand(x.dtype, shape) if dilation == 1 else case.source(x.dtype, case.values(shape))
    geometry = {"pad_type": "custom", "pad": pad, "strides": [stride], "dilations": [dilation]}
    case.op("conv", x.dtype, x=x, weight=weight, groups=channels, **geometry)


def reshape(case, x):
    shape = [1] * case.rng.randint(1, 5)
    for size in x.shape:
        factor = case.rng.choice([factor for factor in range(1, size + 1) if size % factor == 0])
        for part in (factor, size // factor):
            shape[case.rng.randrange(len(shape))] *= part
    if case.chance(0.5):
        shape[case.rng.randrange(len(shape))] = -1
    case.op("reshape", x.dtype, x=x, shape=[0] * x.value.ndim if case.foreign() else shape)


def transpose(case, x):
    order = case.rng.sample(range(x.value.ndim), x.value.ndim)
    case.op("transpose", x.dtype, x=x, perm=[case.axis(x, axis) for axis in order])


def split(case, x):
    axis = case.rng.choice([axis for axis, size in enumerate(x.shape) if size > 1])
    size = x.shape[axis]
    if even := [parts for parts in range(2, 9) if size % parts == 0 and case.chance(0.5)]:
        parts = {"num_splits": case.rng.choice(even)}
    else:
        cuts = sorted(case.rng.sample(range(1, size), case.rng.randint(1, min(3, size - 1))))
        parts = {"split_sizes": np.diff([0, *cuts, size]).astype(np.int32)}
    case.op("split", x.dtype, x=x, axis=case.axis(x, axis), **parts)


def concat(case, x):
    axis = case.rng.randrange(x.value.ndim)
    sizes = [case.rng.choice([1, 3, x.shape[axis]]) for _ in range(case.rng.randint(1, 3))]
    parts = [x, *(case.operand(x.dtype, [*x.shape[:axis], size, *x.shape[axis + 1 :]]) for size in sizes)]
    case.rng.shuffle(parts)
    case.op("concat", x.dtype, values=tuple(parts), axis=case.axis(x, axis), interleave=False)


def tile(case, x):
    case.op("tile", x.dtype, x=x, reps=[case.rng.choice([1, 1, 2, 3]) for _ in x.shape])


# fp32 gives these without error on small whole numbers.
EXACT = {
    **{kind: binary(kind) for kind in ["add", "sub", "mul", "maximum"]},
    **{build.__name__: build for build in [cast, clip, linear, matmul, conv]},
    **{build.__name__: build for build in [reshape, transpose, split, concat, tile]},
    "identity": lambda case, x: case.op("identity", x.dtype, x=case.sprinkle(x, SPECIAL)),
    "reduce_sum": reduction("reduce_sum"),
}
BUILDERS = {
    **EXACT,
    **{kind: activation(kind) for kind in ["exp", "sigmoid", "silu", "softplus"]},
    **{build.__name__: build for build in [gelu, rsqrt, softmax, layer_norm]},
    "reduce_mean": reduction("reduce_mean"),
    DEQUANTISE: dequantise,
}


def suits(kind, shape):
    needs = {"matmul": len(shape) >= 2, "conv": len(shape) == 3, "split": max(shape) > 1}
    return needs.get(kind, True)


def single(kind, seed):
    """One operation, now and then on enough values to be shared between threads."""
    case = Case(seed)
    while not suits(kind, shape := case.shape()):
        pass
    if kind not in ("linear", "matmul", "tile", "gelu") and case.chance(0.08):
        shape[case.rng.randrange(len(shape))] *= 140_000 // math.prod(shape)
        shape[-1] = min(shape[-1], 5000)
    BUILDERS[kind](case, case.source(case.rng.choice(list(TYPES)), case.values(shape), is_constant=False))
    return case.finish()


def chain(seed):
    """Operations that read one another's results, so that buffers are shared, overwritten and reused."""
    case = Case(seed, whole_numbers=True)
    first = case.source("fp32", case.values(case.shape(most=200)), is_constant=False)
    while len(case.steps) < 14:
        x = case.rng.choice([tensor for tensor in [first, *case.results] if case.is_small(tensor)][-4:])
        if suits(kind := case.rng.choice(list(EXACT)), x.shape):
            EXACT[kind](case, x)
    return case.finish()
