"""The text graph: embeddings of one padded prompt in, its last token's normed hidden state out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from coremltools.converters.mil.mil import Var

from d3pack_graphs import delta
from d3pack_graphs.attention import Rotation, attend, query_slices
from d3pack_graphs.builder import Builder

INPUT_TYPE = "fp16"
# Finite, so that no row of scores can be all infinities.
MASK = 1e4


@dataclass(frozen=True)
class _Queries:
    """The rows that a layer finishes: all of them, or in the last layer only the last token."""

    keep: Callable[[Var], Var]
    rotation: Rotation
    slices: Sequence[tuple[int, Var]]


def inputs(config: dict[str, Any], length: int) -> dict[str, tuple[int, ...]]:
    angles = (length, config["rope"]["rotary_dim"])
    hidden = (1, length, config["hidden_size"])
    return {
        "hidden": hidden,
        "cos": angles,
        "sin": angles,
        "key_valid": (length,),
        "last_onehot": (1, length),
    }


def build(b: Builder, config: dict[str, Any], given: dict[str, Var]) -> Var:
    text, length = config["d3pack"]["text"], given["key_valid"].shape[0]
    kinds, epsilon = text["layer_types"], text["rms_norm_eps"]

    b.enter("start")
    x = b.reshape(given["hidden"], length, config["hidden_size"])
    invalid = b.sub(b.reshape(given["key_valid"], 1, 1, 1, length), 1)
    padding = b.mul(invalid, MASK)
    sizes = query_slices(length, text["num_attention_heads"], 2)
    causal = config["d3pack"]["attention_mode"] == "causal"
    masks = _causal_masks(b, invalid, sizes) if causal else [padding] * len(sizes)
    rotation = Rotation.of(b, given["cos"], given["sin"])
    queries = _Queries(lambda rows: rows, rotation, list(zip(sizes, masks, strict=True)))

    def last_row(rows: Var) -> Var:
        return b.matmul(given["last_onehot"], rows)

    for index, kind in enumerate(kinds):
        b.enter(f"layer_{index}")
        layer = f"language_model.layers.{index}"
        if index == len(kinds) - 1:
            # The last token sees every real token under either attention mode.
            last_rotation = Rotation.of(b, last_row(given["cos"]), last_row(given["sin"]))
            queries = _Queries(last_row, last_rotation, [(1, padding)])
        normed = b.cast(b.rms_norm(x, f"{layer}.input_layernorm", epsilon), "fp16")
        if kind == "full_attention":
            update = _attention(b, normed, f"{layer}.self_attn", text, rotation, queries)
        else:
            update = delta.mixer(b, normed, f"{layer}.linear_attn", text, queries.keep)
        x = b.add(queries.keep(x), update)
        normed = b.cast(b.rms_norm(x, f"{layer}.post_attention_layernorm", epsilon), "fp16")
        gate = b.op("silu", x=b.linear(normed, f"{layer}.mlp.gate_proj"))
        update = b.linear(b.mul(gate, b.linear(normed, f"{layer}.mlp.up_proj")), f"{layer}.mlp.down_proj")
        x = b.add(x, update, name=f"layer_{index}")

    b.enter("end")
    return b.rms_norm(x, "language_model.norm", epsilon, name="final")


def _causal_masks(b: Builder, invalid: Var, sizes: Sequence[int]) -> list[Var]:
    """Computed from positions, since a constant mask would grow with the square of the bucket."""
    length = invalid.shape[3]
    positions = np.arange(length, dtype=np.float32)
    # Padding is moved beyond every query. Positions past 2048 need fp32.
    keys = b.add(b.mul(b.cast(invalid, "fp32"), -length), positions)
    masks = []
    for size, end in zip(sizes, accumulate(sizes), strict=True):
        lead = b.sub(positions[end - size : end, None], keys)
        unseen = b.op("clip", x=lead, alpha=np.float32(-1), beta=np.float32(0))
        masks.append(b.mul(b.cast(unseen, "fp16"), MASK))
    return masks


def _attention(
    b: Builder, x: Var, layer: str, text: dict[str, Any], rotation: Rotation, queries: _Queries
) -> Var:
    heads, width = text["num_attention_heads"], text["head_dim"]

    # Only a power of two is exact in fp16. The rest of 1/sqrt(width) goes into the fp32 queries.
    root = 1 << (width.bit_length() - 1) // 2

    def by_head(rows: Var, norm: str | None = None, factor: float = 1) -> Var:
        rows = b.reshape(rows, 1, rows.shape[0], math.prod(rows.shape[1:]) // width, width)
        if norm:
            rows = b.rms_norm(rows, f"{layer}.{norm}", text["rms_norm_eps"])
            rows = b.cast(rows if factor == 1 else b.mul(rows, factor), "fp16")
        return b.transpose(rows, 0, 2, 1, 3)

    projected = b.linear(queries.keep(x), f"{layer}.q_proj")
    rows = projected.shape[0]
    q, gate = b.split(b.reshape(projected, rows, heads, 2 * width), [width, width], 2)
    q = queries.rotation.apply(b, by_head(q, "q_norm", root / math.sqrt(width)))
    k = rotation.apply(b, by_head(b.linear(x, f"{layer}.k_proj"), "k_norm"))
    v = by_head(b.linear(x, f"{layer}.v_proj"))
    mixed = attend(b, q, b.repeat_heads(k, heads), b.repeat_heads(v, heads), 1 / root, queries.slices)
    gate = b.op("sigmoid", x=b.reshape(gate, rows, heads * width))
    return b.linear(b.mul(mixed, gate), f"{layer}.o_proj")
