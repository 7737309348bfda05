"""The text graph, or some of its layers: padded embeddings in, the normed states of the rows to read out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from coremltools.converters.mil.mil import Var

from d3pack_graphs import delta
from d3pack_graphs.attention import Rotation, attend, query_slices
from d3pack_graphs.branches import Branches
from d3pack_graphs.builder import Builder
from d3pack_graphs.masks import masks_of


@dataclass(frozen=True)
class _Queries:
    """The rows that a layer finishes: all of them, or in the last layer only those that are read."""

    keep: Callable[[Var], Var]
    rotation: Rotation
    slices: Sequence[tuple[int, Var]]


def build(b: Builder, config: dict[str, Any], given: dict[str, Var], layers: range, output: str) -> Var:
    text, (_, length, width) = config["text"], given["hidden"].shape
    kinds, epsilon = text["layer_types"], text["rms_norm_eps"]
    onehot = given.get("read_onehot", given.get("last_onehot"))

    b.enter("start")
    x = b.reshape(given["hidden"], length, width)
    if "cos" in given:
        all_slices, read_slices = _slices(b, config, given, onehot)
        rotation = Rotation.of(b, given["cos"], given["sin"])
    branches = Branches.of(b, given)

    def read_rows(rows: Var) -> Var:
        return b.matmul(onehot, rows)

    for index in layers:
        b.enter(f"layer_{index}")
        layer, is_last = f"language_model.layers.{index}", index == len(kinds) - 1
        keep: Callable[[Var], Var] = read_rows if is_last else lambda rows: rows
        if kinds[index] == "full_attention":
            own_rotation = Rotation.of(b, keep(given["cos"]), keep(given["sin"])) if is_last else rotation
            queries = _Queries(keep, own_rotation, read_slices if is_last else all_slices)
        normed = b.cast(b.rms_norm(x, f"{layer}.input_layernorm", epsilon), "fp16")
        if kinds[index] == "full_attention":
            update = _attention(b, normed, f"{layer}.self_attn", text, rotation, queries)
        else:
            update = delta.mixer(b, normed, f"{layer}.linear_attn", text, keep, branches)
        x = b.add(keep(x), update)
        normed = b.cast(b.rms_norm(x, f"{layer}.post_attention_layernorm", epsilon), "fp16")
        gate = b.op("silu", x=b.linear(normed, f"{layer}.mlp.gate_proj"))
        update = b.linear(b.mul(gate, b.linear(normed, f"{layer}.mlp.up_proj")), f"{layer}.mlp.down_proj")
        x = b.add(x, update, name=f"layer_{index}")

    b.enter("end")
    if onehot is None:
        return b.op("reshape", output, x=x, shape=(1, length, width))
    return b.rms_norm(x, "language_model.norm", epsilon, name=output)


def _slices(
    b: Builder, config: dict[str, Any], given: dict[str, Var], onehot: Var | None
) -> list[list[tuple[int, Var]]]:
    """Each slice of the queries with its mask: for all rows, and for the rows that `onehot` reads."""
    length, heads = given["hidden"].shape[1], config["text"]["num_attention_heads"]
    is_causal = config["attention_mode"] in ("causal", "prefix_causal")
    masks = masks_of(b, given, is_causal)
    sizes = query_slices(length, length, heads, 2)
    of_all = list(zip(sizes, masks.of_all(sizes), strict=True))
    if onehot is None:
        return [of_all, []]
    sizes = query_slices(onehot.shape[0], length, heads, 2)
    return [of_all, list(zip(sizes, masks.of_read(onehot, sizes), strict=True))]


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
