"""The usual recipe for a Qwen3.5 Core ML text graph: torch.jit.trace, ct.convert, linear_quantize_weights.

usage: conventional.py CONFIG.json LENGTH OUT.mlpackage

It is the baseline of convert.py, and needs torch 2.7 and coremltools 9.0. The weights are random, since the
cost does not depend on their values; so it reads no checkpoint, and it builds no tower and no tables.
It prints the seconds of each stage.
"""

import json
import sys
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import coremltools as ct
import coremltools.optimize.coreml as cto
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

Config = dict[str, Any]

CHUNK = 64


def rms(x: Tensor, gain: Tensor) -> Tensor:
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6) * gain


class Layer(nn.Module):
    def __init__(self, c: Config, kind: str, length: int) -> None:
        super().__init__()
        self.c, self.kind, self.length = c, kind, length
        d, f = c["hidden_size"], c["intermediate_size"]
        shapes = {"gate": (d, f), "up": (d, f), "down": (f, d)}
        if kind == "full_attention":
            q, kv = c["num_attention_heads"] * c["head_dim"], c["num_key_value_heads"] * c["head_dim"]
            shapes |= {"q": (d, 2 * q), "k": (d, kv), "v": (d, kv), "o": (q, d)}
            inner = c["head_dim"]
        else:
            hv, inner = c["linear_num_value_heads"], c["linear_value_head_dim"]
            width = (2 * c["linear_num_key_heads"] + hv) * inner
            shapes |= {
                "qkv": (d, width),
                "z": (d, hv * inner),
                "a": (d, hv),
                "b": (d, hv),
                "o": (hv * inner, d),
            }
            self.conv = nn.Conv1d(width, width, 4, groups=width, bias=False)
            self.rate, self.bias = nn.Parameter(-torch.rand(hv)), nn.Parameter(torch.rand(hv))
        self.w = nn.ModuleDict({k: nn.Linear(*s, bias=False) for k, s in shapes.items()})
        self.g = nn.ParameterList([nn.Parameter(torch.rand(n)) for n in (d, d, inner, inner)])

    def attention(self, x: Tensor, cos: Tensor, sin: Tensor, bias: Tensor) -> Tensor:
        c, n = self.c, self.length
        h, kv, d, r = c["num_attention_heads"], c["num_key_value_heads"], c["head_dim"], 64

        def turn(t: Tensor) -> Tensor:
            return torch.cat(
                [t[..., :r] * cos + torch.cat([-t[..., r // 2 : r], t[..., : r // 2]], -1) * sin, t[..., r:]],
                -1,
            )

        q, gate = self.w["q"](x).reshape(n, h, 2 * d).split(d, -1)
        q = turn(rms(q, self.g[2]).transpose(0, 1)).reshape(kv, h // kv * n, d)
        k = turn(rms(self.w["k"](x).reshape(n, kv, d), self.g[3]).transpose(0, 1))
        v = self.w["v"](x).reshape(n, kv, d).transpose(0, 1)
        mixed = (torch.softmax(q @ k.transpose(1, 2) * d**-0.5 + bias, -1) @ v).reshape(h, n, d)
        return self.w["o"]((mixed.transpose(0, 1) * torch.sigmoid(gate)).reshape(n, h * d))

    def delta(self, x: Tensor) -> Tensor:
        c, n = self.c, self.length
        hk, h, d, chunks = (
            c["linear_num_key_heads"],
            c["linear_num_value_heads"],
            c["linear_value_head_dim"],
            n // CHUNK,
        )
        mixed = F.silu(self.conv(F.pad(self.w["qkv"](x).T[None], (3, 0))))[0]
        q, k, v = (
            t.reshape(-1, d, chunks, CHUNK).permute(0, 2, 3, 1) for t in mixed.split([hk * d, hk * d, h * d])
        )
        q, k = (
            (t * torch.rsqrt((t * t).sum(-1, keepdim=True) + 1e-6)).repeat_interleave(h // hk, 0)
            for t in (q, k)
        )
        beta = torch.sigmoid(self.w["b"](x)).T.reshape(h, chunks, CHUNK, 1)
        step = (self.rate * F.softplus(self.w["a"](x) + self.bias)).T.reshape(h, chunks, CHUNK, 1)
        ones = torch.ones(CHUNK, CHUNK)
        since, until = torch.exp(ones.tril() @ step), torch.exp(ones.triu(1) @ step)
        between = torch.exp(ones.tril() @ (step * ones.tril(-1))) * ones.tril()
        system = (k * beta) @ k.transpose(2, 3) * between
        inverse, index = torch.eye(CHUNK), np.arange(CHUNK)
        for level in range(6):
            row, col = index[:, None] >> level, index[None] >> level
            corner = torch.from_numpy(((row == col + 1) & (row % 2 == 1)).astype(np.float32))
            inverse = inverse - inverse @ (system * corner) @ inverse
        fresh, recall = inverse @ (v * beta), inverse @ (k * beta * since)
        local, q, k = q @ k.transpose(2, 3) * between, q * since, (k * until).transpose(2, 3)
        state, out = torch.zeros(h, d, d), []
        for i in range(chunks):
            write = fresh[:, i] - recall[:, i] @ state
            out.append(q[:, i] @ state + local[:, i] @ write)
            state = state * since[:, i, -1:] + k[:, i] @ write
        core = torch.cat(out, 1).transpose(0, 1) * d**-0.5
        return self.w["o"]((rms(core, self.g[2]) * F.silu(self.w["z"](x).reshape(n, h, d))).reshape(n, h * d))

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, bias: Tensor) -> Tensor:
        h = rms(x, self.g[0])
        x = x + (self.attention(h, cos, sin, bias) if self.kind == "full_attention" else self.delta(h))
        h = rms(x, self.g[1])
        return x + self.w["down"](F.silu(self.w["gate"](h)) * self.w["up"](h))


class Text(nn.Module):
    def __init__(self, c: Config, length: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Layer(c, kind, length) for kind in c["layer_types"])
        self.gain = nn.Parameter(torch.rand(c["hidden_size"]))

    def forward(
        self, hidden: Tensor, cos: Tensor, sin: Tensor, key_valid: Tensor, last_onehot: Tensor
    ) -> Tensor:
        x = hidden[0]
        for layer in self.layers:
            x = layer(x, cos, sin, (key_valid - 1) * 1e4)
        return rms(last_onehot @ x, self.gain)


def main(config: str, length: str, out: str) -> None:
    c, n, marks = json.loads(Path(config).read_bytes())["text_config"], int(length), [("start", time.time())]
    shapes = {
        "hidden": (1, n, c["hidden_size"]),
        "cos": (n, 64),
        "sin": (n, 64),
        "key_valid": (n,),
        "last_onehot": (1, n),
    }
    with torch.no_grad():
        traced = torch.jit.trace(
            Text(c, n).eval(), tuple(torch.ones(s) for s in shapes.values()), check_trace=False
        )
    marks.append(("trace", time.time()))
    model = ct.convert(
        traced,
        inputs=[ct.TensorType(k, shape=s, dtype=np.float16) for k, s in shapes.items()],
        outputs=[ct.TensorType("final", dtype=np.float16)],
        minimum_deployment_target=ct.target.iOS18,
        skip_model_load=True,
    )
    del traced
    marks.append(("convert", time.time()))
    int8 = cto.OpLinearQuantizerConfig(
        mode="linear_symmetric", dtype="int8", granularity="per_channel", weight_threshold=8192
    )
    cto.linear_quantize_weights(model, cto.OptimizationConfig(op_type_configs={"linear": int8})).save(out)
    marks.append(("quantise", time.time()))
    print(
        json.dumps(
            {
                "length": n,
                **{b[0]: round(b[1] - a[1], 1) for a, b in pairwise(marks)},
                "total_s": round(marks[-1][1] - marks[0][1], 1),
            }
        )
    )


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
