"""Build the demo's byte-level BPE tokenizer and answer codes. The result depends only on the corpus.

The recorded fixtures hold this tokenizer's ids, so record them again after any change here.
"""

import json
from itertools import product
from pathlib import Path
from string import ascii_uppercase

from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers, pre_tokenizers, processors
from tokenizers.models import BPE
from tokenizers.trainers import BpeTrainer
from transformers import AutoTokenizer

HERE = Path(__file__).parent
CHECKPOINT = HERE / "checkpoint"

# Qwen3.5's pattern, which keeps combining marks with letters. Transformers replaces it with Qwen2's.
SPLIT_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
ADDED_TOKENS = [
    *("<|endoftext|>", "<|im_start|>", "<|im_end|>"),
    *("<|vision_start|>", "<|vision_end|>", "<|vision_pad|>", "<|image_pad|>", "<|video_pad|>"),
    *("<tool_call>", "</tool_call>", "<think>", "</think>"),
]
# As in the published files, only tokenizer_config.json lists these.
CONFIG_ONLY_TOKENS = ["<|audio_start|>", "<|audio_end|>", "<tts_pad>", "<|audio_pad|>"]
CODE_CANDIDATES = [*ascii_uppercase, *map("".join, product(ascii_uppercase, repeat=2))]
CODE_COUNT = 255
ASSISTANT_OPENING = "<|im_start|>assistant\n<think>\n\n</think>\n\n"


def train() -> Tokenizer:
    """Merge until every word of the corpus is one token."""
    tokenizer = Tokenizer(BPE(continuing_subword_prefix="", end_of_word_suffix=""))
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(SPLIT_PATTERN), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, trim_offsets=False, use_regex=False),
        ]
    )
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    tokenizer.decoder = decoders.ByteLevel()
    # Leaving out the pairs that end in Q gives the code table gaps, as the published one has.
    codes = [code for code in CODE_CANDIDATES if code[1:] != "Q"][:CODE_COUNT]
    lines = (HERE / "tokenizer-corpus.txt").read_text(encoding="utf-8").splitlines()
    joints = [":\n", "\n\n", ".\n\n", "?\n\n", ")\n\n", '{"', '":', ' "', '",', '"}']
    trainer = BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator([*lines, *joints, *codes], trainer)
    tokenizer.add_tokens([added_token(content) for content in ADDED_TOKENS])
    return tokenizer


def added_token(content: str) -> AddedToken:
    return AddedToken(content, normalized=False, special=content.startswith("<|"))


def tokenizer_config(first_added_id: int) -> dict:
    contents = enumerate(ADDED_TOKENS + CONFIG_ONLY_TOKENS, first_added_id)
    return {
        "add_prefix_space": False,
        "added_tokens_decoder": {str(id_): added_token(text).__getstate__() for id_, text in contents},
        "eos_token": "<|im_end|>",
        "pad_token": "<|endoftext|>",
        "tokenizer_class": "Qwen2Tokenizer",
        "unk_token": None,
    }


def decision_config() -> dict:
    """The codes are the first candidates that are one token, alone and after the assistant opening."""
    encode = AutoTokenizer.from_pretrained(CHECKPOINT).encode
    opening = encode(ASSISTANT_OPENING)
    codes = [
        code
        for code in CODE_CANDIDATES
        if len(encode(code)) == 1 and encode(ASSISTANT_OPENING + code) == opening + encode(code)
    ][:CODE_COUNT]
    assert len(codes) == CODE_COUNT
    return {
        "format_version": 1,
        "format_id": "d3-code-readout-v1",
        "prompt": "d3",
        "codes": codes,
        "token_ids": [encode(code)[0] for code in codes],
        "temperature": 1.0,
        "attention_mode": "noncausal_full_attention",
        "pooling": "last",
        "max_length": None,
        "readout_dtype": "float32",
    }


def write_json(name: str, value: dict) -> None:
    (CHECKPOINT / name).write_text(json.dumps(value, indent=2) + "\n")


def main() -> None:
    tokenizer = train()
    tokenizer.save(str(CHECKPOINT / "tokenizer.json"), pretty=False)
    write_json("tokenizer_config.json", tokenizer_config(tokenizer.token_to_id(ADDED_TOKENS[0])))
    write_json("decision_config.json", decision_config())
    effective = AutoTokenizer.from_pretrained(CHECKPOINT)
    assert effective.encode("नमस्ते") != tokenizer.encode("नमस्ते").ids
    print(f"{len(effective)} tokens")


if __name__ == "__main__":
    main()
