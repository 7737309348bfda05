"""Writes a text-only d3 checkpoint with really trained weights: SmolLM2-Instruct as Qwen3.5 attention layers.

usage: trained_checkpoint.py 135M|360M OUT

Seeded weights have no outlier channels, huge activations or correlated inputs, and these have all three. They
have no DeltaNet layer and no tower, and were never tuned to decide, so only their drift means anything.
It needs numpy, safetensors and huggingface_hub.
"""

import itertools
import json
import string
import sys
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

Tensors = dict[str, NDArray[Any]]

# Qwen3.5 normalises queries and keys, and Llama does not. Far under the norm's epsilon it is linear.
EPSILON, SHRINK, SHRINK_IN_NORM = 2.0**-10, 2.0**-9, 2.0**-3
HEAD_SIZE = 64
MARKERS = {
    "vision_start": "<|vision_start|>",
    "vision_end": "<|vision_end|>",
    "image": "<|image_pad|>",
    "video": "<|video_pad|>",
}
SHAPE_KEYS = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
)


def read_bf16(file: Path) -> Tensors:
    def widen(tensor: dict[str, Any]) -> NDArray[Any]:
        bits = np.frombuffer(tensor["data"], np.uint16).astype(np.uint32) << 16
        return bits.view(np.float32).reshape(tensor["shape"])

    return {name: widen(tensor) for name, tensor in safetensors.deserialize(file.read_bytes())}


def restate_layer(llama: Tensors, index: int) -> Tensors:
    def given(name: str) -> NDArray[Any]:
        return llama[f"model.layers.{index}.{name}.weight"]

    width = len(given("input_layernorm"))
    queries = (given("self_attn.q_proj") * (SHRINK / SHRINK_IN_NORM)).reshape(-1, HEAD_SIZE, width)
    gain = np.full(HEAD_SIZE, EPSILON**0.5 / SHRINK - 1, np.float32)
    own = {
        "input_layernorm": given("input_layernorm") * SHRINK_IN_NORM - 1,
        "post_attention_layernorm": given("post_attention_layernorm") - 1,
        # A gate of zero halves the heads' output, and `o_proj` doubles it.
        "self_attn.q_proj": np.concatenate([queries, np.zeros_like(queries)], 1).reshape(-1, width),
        "self_attn.o_proj": given("self_attn.o_proj") * 2,
        "self_attn.k_proj": given("self_attn.k_proj") * (SHRINK / SHRINK_IN_NORM),
        "self_attn.v_proj": given("self_attn.v_proj") / SHRINK_IN_NORM,
        "self_attn.q_norm": gain,
        "self_attn.k_norm": gain,
    } | {f"mlp.{name}_proj": given(f"mlp.{name}_proj") for name in ("gate", "up", "down")}
    return {f"layers.{index}.{name}": tensor for name, tensor in own.items()}


def restate_config(lite: dict[str, Any], llama: dict[str, Any], marker_ids: dict[str, int]) -> dict[str, Any]:
    text = lite["text_config"] | {key: llama[key] for key in SHAPE_KEYS}
    text |= {
        "head_dim": HEAD_SIZE,
        "partial_rotary_factor": 1.0,
        "rms_norm_eps": EPSILON,
        "vocab_size": max(marker_ids.values()) + 1,
        "layer_types": ["full_attention"] * llama["num_hidden_layers"],
        "eos_token_id": llama["eos_token_id"],
    }
    text["rope_parameters"] |= {"partial_rotary_factor": 1.0, "rope_theta": llama["rope_theta"]}
    vision = lite["vision_config"] | {"out_hidden_size": llama["hidden_size"]}
    markers = {f"{name}_token_id": token for name, token in marker_ids.items()}
    return lite | {"text_config": text, "vision_config": vision} | markers


def write(size: str, out: Path) -> None:
    repo = f"HuggingFaceTB/SmolLM2-{size}-Instruct"
    source = Path(snapshot_download(repo, allow_patterns=["*.json", "model.safetensors"]))
    llama, tokenizer = (
        json.loads((source / name).read_bytes()) for name in ("config.json", "tokenizer.json")
    )
    family = json.loads((Path(__file__).parent.parent / "registry/family.json").read_bytes())
    lite = next(member for member in family["members"] if member["name"] == "d3-lite")

    weights = read_bf16(source / "model.safetensors")
    vocabulary, table = tokenizer["model"]["vocab"], weights["model.embed_tokens.weight"]
    ids = {name: len(table) + index for index, name in enumerate(MARKERS)}
    added = tokenizer["added_tokens"]
    added += [added[0] | {"id": ids[name], "content": text} for name, text in MARKERS.items()]
    letters = ("".join(code) for n in (1, 2) for code in itertools.product(string.ascii_uppercase, repeat=n))
    codes = [code for code in letters if code in vocabulary][:255]
    code_ids = [vocabulary[code] for code in codes]

    tensors = {
        "embed_tokens": np.pad(table, ((0, len(MARKERS)), (0, 0))),
        "norm": weights["model.norm.weight"] - 1,
    }
    for index in range(llama["num_hidden_layers"]):
        tensors |= restate_layer(weights, index)
    out.mkdir(parents=True, exist_ok=True)
    named = {f"language_model.{name}.weight": tensor for name, tensor in tensors.items()}
    safetensors.numpy.save_file(named, out / "model.safetensors")
    safetensors.numpy.save_file({"weight": table[code_ids]}, out / "readout.safetensors")
    decision = {"codes": codes, "token_ids": code_ids, "attention_mode": "causal"}
    listed = {token["id"]: {key: value for key, value in token.items() if key != "id"} for token in added}
    files = {
        "config.json": restate_config(lite["config"], llama, ids),
        "decision_config.json": lite["decision_config"] | decision,
        "tokenizer.json": tokenizer,
        "tokenizer_config.json": {
            "tokenizer_class": "Qwen2Tokenizer",
            "pad_token": "<|endoftext|>",
            "added_tokens_decoder": listed,
        },
    }
    for name, value in files.items():
        (out / name).write_text(json.dumps(value, indent=1))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    write(sys.argv[1], Path(sys.argv[2]))
