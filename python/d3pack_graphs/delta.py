"""Gated DeltaNet, 64 tokens at a time. Tensors are `[chunks, heads, 64, width]` throughout."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from coremltools.converters.mil.mil import Var

from d3pack_graphs.branches import CHUNK, Branches
from d3pack_graphs.builder import Builder

# The rule's raw output can be near 1e-5, which is subnormal in fp16. These exact factors lift it, the
# division by sqrt(key width) is left out too, and the output norm's epsilon makes up for all three.
QUERY_GAIN = 4
VALUE_GAIN = 16
# exp(-30) is zero in fp16 anyway, and the floor keeps a chunk's sum of 64 steps finite.
LOG_DECAY_FLOOR = -30

_ROW, _COLUMN = np.indices((CHUNK, CHUNK))
_UP_TO = (_COLUMN <= _ROW).astype(np.float16)
_BEFORE = (_COLUMN < _ROW).astype(np.float16)
_AFTER = (_COLUMN > _ROW).astype(np.float16)


def mixer(
    b: Builder,
    x: Var,
    layer: str,
    text: dict[str, Any],
    keep: Callable[[Var], Var],
    branches: Branches | None,
) -> Var:
    """The layer's update for the rows that `keep` selects from `x`."""
    length, heads, width = x.shape[0], text["linear_num_value_heads"], text["linear_value_head_dim"]
    q, k, v = _convolved(b, branches.without_padding(x) if branches else x, layer, text, branches)
    q = b.cast(b.mul(b.normalised(q, "reduce_sum", 1e-6), QUERY_GAIN), "fp16")
    k = b.cast(b.normalised(k, "reduce_sum", 1e-6), "fp16")
    beta, log_decay = _gates(b, x, layer)
    raw = _delta_rule(b, b.repeat_heads(q, heads), b.repeat_heads(k, heads), v, beta, log_decay, branches)

    raw = keep(b.reshape(b.transpose(raw, 0, 2, 1, 3), length, heads * width))
    rows = raw.shape[0]
    epsilon = text["rms_norm_eps"] * text["linear_key_head_dim"] * (QUERY_GAIN * VALUE_GAIN) ** 2
    normed = b.normalised(b.reshape(raw, rows, heads, width), "reduce_mean", epsilon)
    normed = b.cast(b.mul(normed, b.weight(f"{layer}.norm.weight")), "fp16")
    gate = b.op("silu", x=b.linear(keep(x), f"{layer}.in_proj_z"))
    return b.linear(b.mul(b.reshape(normed, rows, heads * width), gate), f"{layer}.out_proj")


def _convolved(b: Builder, x: Var, layer: str, text: dict[str, Any], branches: Branches | None) -> list[Var]:
    """Queries, keys and lifted values after the causal convolution."""
    projected = b.linear(x, f"{layer}.in_proj_qkv")
    (length, channels), tail = projected.shape, text["linear_conv_kernel_dim"] - 1

    def convolution(rows: Var) -> Var:
        return b.op(
            "conv",
            x=b.transpose(b.reshape(rows, 1, *rows.shape), 0, 2, 1),
            weight=b.weight(f"{layer}.conv1d.weight"),
            groups=channels,
            pad_type="custom",
            pad=(tail, 0),
            strides=[1],
            dilations=[1],
        )

    mixed = branches.convolve(projected, tail, convolution) if branches and tail else convolution(projected)
    keys = (text["linear_num_key_heads"], text["linear_key_head_dim"])
    shapes = [keys, keys, (text["linear_num_value_heads"], text["linear_value_head_dim"])]
    q, k, v = b.split(mixed, [heads * width for heads, width in shapes], 1)
    # SiLU halves small values, so their gain comes first.
    parts = [b.op("silu", x=q), b.op("silu", x=k), b.mul(b.mul(v, VALUE_GAIN), b.op("sigmoid", x=v))]
    return [
        b.transpose(b.reshape(part, *shape, length // CHUNK, CHUNK), 2, 0, 3, 1)
        for part, shape in zip(parts, shapes, strict=True)
    ]


def _gates(b: Builder, x: Var, layer: str) -> list[Var]:
    """Each token's write strength, and the logarithm of its decay."""
    beta = b.op("sigmoid", x=b.linear(x, f"{layer}.in_proj_b"))
    step = b.add(b.cast(b.linear(x, f"{layer}.in_proj_a"), "fp32"), b.weight(f"{layer}.dt_bias"))
    log_decay = b.mul(b.op("softplus", x=step), b.weight(f"{layer}.A_log", "negative_exp"))
    log_decay = b.cast(b.op("maximum", x=log_decay, y=np.float32(LOG_DECAY_FLOOR)), "fp16")
    length, heads = beta.shape
    gates = (b.reshape(gate, length // CHUNK, CHUNK, heads, 1) for gate in (beta, log_decay))
    return [b.transpose(gate, 0, 2, 1, 3) for gate in gates]


def _delta_rule(
    b: Builder, q: Var, k: Var, v: Var, beta: Var, log_decay: Var, branches: Branches | None
) -> Var:
    def decay(steps: Any, logarithms: Var = log_decay) -> Var:
        # A 0/1 matrix sums the steps, so no exponent is positive and no two long sums are subtracted.
        return b.op("exp", x=b.matmul(steps, logarithms))

    between = b.mul(decay(_UP_TO, b.mul(log_decay, _BEFORE)), _UP_TO)
    weighted_keys = b.mul(k, beta)
    solve = _unit_lower_inverse(b, b.mul(b.matmul(weighted_keys, k, transpose_y=True), between))
    # What each token writes is `writes - recall @ state`, for the state at the start of its chunk.
    writes = b.matmul(solve, b.mul(v, beta))
    local = b.mul(b.matmul(q, k, transpose_y=True), between)
    if q.shape[0] == 1:
        return b.matmul(local, writes)

    since_start = decay(_UP_TO)
    recall = b.matmul(solve, b.mul(weighted_keys, since_start))
    lasting_keys = b.mul(k, decay(_AFTER))
    kept = b.mul(decay(np.ones((1, CHUNK), np.float16)), np.eye(k.shape[3], dtype=np.float16))
    carry = b.sub(kept, b.matmul(lasting_keys, recall, transpose_x=True))
    added, scan = b.matmul(lasting_keys, writes, transpose_x=True), partial(_scan, b)
    states = branches.states(carry, added, scan) if branches else scan(carry, added)
    writes = b.sub(writes, b.matmul(recall, states))
    return b.add(b.matmul(b.mul(q, since_start), states), b.matmul(local, writes))


def _unit_lower_inverse(b: Builder, system: Var) -> Var:
    """The inverse of I plus the part of `system` below its diagonal, by doubling the inverted blocks.

    The shorter product (I - N)(I + N²)... passes through powers that overflow when keys are alike.
    """

    def corners(size: int) -> Var:
        row, column = _ROW // size, _COLUMN // size
        return b.mul(system, ((row % 2 == 1) & (column == row - 1)).astype(np.float16))

    inverse = b.sub(np.eye(CHUNK, dtype=np.float16), corners(1))
    for size in (2, 4, 8, 16, 32):
        inverse = b.sub(inverse, b.matmul(b.matmul(inverse, corners(size)), inverse))
    return inverse


def _scan(b: Builder, carry: Var, added: Var) -> Var:
    """The state at the start of each chunk, where a chunk maps it to `carry @ state + added`.

    This is the only unrolled part, and two operations a chunk keep the graph small enough to compile.
    """
    ones = [1] * carry.shape[0]
    carries, additions = b.split(carry, ones, 0), b.split(added, ones, 0)
    # A constant of zeros would be megabytes.
    states = [b.mul(additions[0], 0), additions[0]]
    for chunk_carry, addition in zip(carries[1:-1], additions[1:-1], strict=True):
        states.append(b.add(b.matmul(chunk_carry, states[-1]), addition))
    return b.concat(states, 0)
