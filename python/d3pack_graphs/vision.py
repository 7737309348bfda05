"""The vision graph: patches in, one row per 2 by 2 block out.

It computes in fp32, since fp16 moves answers by 0.15. Weights that are stored as fp16 go straight to
`linear`, whose input and result may have another type than theirs.
"""

import math
from typing import Any

import numpy as np
from coremltools.converters.mil.mil import Var

from d3pack_graphs.attention import Rotation, attend, query_slices
from d3pack_graphs.builder import Builder


def build(b: Builder, config: dict[str, Any], given: dict[str, Var], output: str) -> Var:
    vision = config["vision"]
    (patches, values), width, heads = given["patches"].shape, vision["hidden_size"], vision["num_heads"]

    def linear(x: Var, layer: str, shape: tuple[int, int] | None = None, name: str | None = None) -> Var:
        weight, bias = b.weight(f"visual.{layer}.weight", shape=shape), b.weight(f"visual.{layer}.bias")
        return b.adapted(
            x, f"visual.{layer}", lambda own: b.op("linear", own, x=x, weight=weight, bias=bias), name
        )

    def norm(x: Var, layer: str) -> Var:
        gain, bias = b.weight(f"visual.{layer}.weight"), b.weight(f"visual.{layer}.bias")
        return b.op("layer_norm", x=x, axes=[-1], gamma=gain, beta=bias, epsilon=np.float32(1e-6))

    b.enter("start")
    x = b.add(linear(given["patches"], "patch_embed.proj", (width, values)), given["pos_embeds"])
    rotation = Rotation.of(b, given["cos"], given["sin"])
    sizes = query_slices(patches, patches, heads, 4)
    slices = list(zip(sizes, b.split(given["mask"], sizes, 2), strict=True))

    for index in range(vision["depth"]):
        b.enter(f"layer_{index}")
        block = f"blocks.{index}"
        qkv = linear(norm(x, f"{block}.norm1"), f"{block}.attn.qkv")
        q, k, v = b.split(
            b.transpose(b.reshape(qkv, patches, 3, heads, width // heads), 1, 2, 0, 3), [1] * 3, 0
        )
        mixed = attend(
            b, rotation.apply(b, q), rotation.apply(b, k), v, 1 / math.sqrt(width // heads), slices
        )
        x = b.add(x, linear(mixed, f"{block}.attn.proj"))
        inner = linear(norm(x, f"{block}.norm2"), f"{block}.mlp.linear_fc1")
        inner = b.op("gelu", x=inner, mode="TANH_APPROXIMATION")
        x = b.add(x, linear(inner, f"{block}.mlp.linear_fc2"), name=f"layer_{index}")

    b.enter("end")
    merge = vision["merge_size"] ** 2
    merged = b.reshape(norm(x, "merger.norm"), patches // merge, merge * width)
    inner = b.op("gelu", x=linear(merged, "merger.linear_fc1"), mode="EXACT")
    return linear(inner, "merger.linear_fc2", name=output)
