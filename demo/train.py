"""Train the model that checkpoint/config.json describes, and replace the checkpoint's two weight files."""

import argparse
import random
import sys
import time
from pathlib import Path

import scenes
import tickets
import torch
import transformers
import warm_up
from learning import gold_indices, learner
from safetensors.torch import save_file

sys.path.append(str(Path(__file__).parent.parent / "fixtures/models"))
from reference import Encoder, last_hidden, options

CHECKPOINT = Path(__file__).parent / "checkpoint"
SEED = 1
LEARNING_RATE = 1.5e-3
# Each step's examples: where they come from, the question asked, and how many.
MIXTURE = [
    (tickets.training_ticket, "team", 14),
    (tickets.training_ticket, "urgent", 6),
    (scenes.picture, "colour", 2),
    (scenes.clip, "direction", 6),
]


def smooth_filters(count: int) -> torch.Tensor:
    """Random patch filters that see coarse shapes. Half see only what changes between the two frames."""
    coarse = torch.randn(count, 1, 2, 2, 2) + 0.3 * torch.randn(count, 3, 1, 1, 1)
    coarse[::2] -= coarse[::2].mean(dim=2, keepdim=True)
    coarse[1::2] -= coarse[1::2].mean(dim=(1, 2, 3, 4), keepdim=True)
    return torch.nn.functional.interpolate(coarse, (2, 16, 16), mode="trilinear") / 200


def new_model() -> tuple[torch.nn.Module, torch.nn.Linear]:
    config = transformers.AutoConfig.from_pretrained(CHECKPOINT)
    model = transformers.Qwen3_5Model(config).float()
    for name, weight in model.named_parameters():
        # Transformers' starting values suit wide models; this one learns far sooner from these.
        if name.endswith("embed_tokens.weight"):
            torch.nn.init.normal_(weight, std=0.1)
        elif name.endswith("A_log"):
            torch.nn.init.constant_(weight, -1.0)
        elif name.endswith("patch_embed.proj.weight"):
            weight.data = smooth_filters(len(weight))
        elif weight.ndim > 1:
            torch.nn.init.normal_(weight, std=0.5 * weight[0].numel() ** -0.5)
    readout = torch.nn.Linear(config.text_config.hidden_size, 255, bias=False)
    torch.nn.init.normal_(readout.weight, std=0.02)
    return model, readout


def train(model: torch.nn.Module, readout: torch.nn.Linear, steps: int) -> None:
    rng, encoder = random.Random(SEED), Encoder(CHECKPOINT)
    warm_up.embeddings(model, encoder.processor, rng)
    warm_up.tower(model, encoder.processor, rng)
    learn = learner(model, readout, LEARNING_RATE, steps)
    accuracy = {name: 0.0 for _, name, _ in MIXTURE}
    for step in range(1, steps + 1):
        losses = []
        for source, name, count in MIXTURE:
            cases = [source(rng) for _ in range(count)]
            question = cases[0]["questions"][name]
            inputs = encoder.encode_batch(cases, question)
            logits = readout(last_hidden(model, inputs, causal=False))[:, : len(options(question))]
            gold = gold_indices(cases, name)
            losses.append(
                torch.nn.functional.cross_entropy(logits, gold, reduction="none", label_smoothing=0.02)
            )
            accuracy[name] += (logits.argmax(1) == gold).float().mean().item() / 50
        learn(torch.cat(losses).mean())
        if step % 50 == 0:
            figures = ", ".join(f"{name} {share:.0%}" for name, share in accuracy.items())
            print(f"step {step}, {time.process_time():.0f}s of CPU: {figures}", flush=True)
            accuracy = dict.fromkeys(accuracy, 0.0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=800)
    steps = parser.parse_args().steps
    torch.set_num_threads(1)
    torch.manual_seed(SEED)
    model, readout = new_model()
    train(model, readout, steps)
    backbone = {name: weight.bfloat16() for name, weight in model.state_dict().items()}
    save_file(backbone, CHECKPOINT / "model.safetensors", metadata={"format": "pt"})
    save_file(readout.state_dict(), CHECKPOINT / "readout.safetensors")


if __name__ == "__main__":
    main()
