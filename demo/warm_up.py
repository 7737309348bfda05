"""Teaches the embeddings and the vision tower alone, through heads that are then thrown away.

Through the whole model, a few telling tokens among a hundred give too faint a signal to start from.
"""

import random
from typing import Any

import scenes
import tickets
import torch
from learning import gold_indices, learner
from torch.nn.functional import cross_entropy


def embeddings(model: Any, processor: Any, rng: random.Random, steps: int = 400) -> None:
    """Classify tickets from the sum of their tokens' embeddings."""
    table = model.language_model.embed_tokens
    head = torch.nn.Linear(table.embedding_dim, 6)
    learn = learner(model, head, 1e-2, steps)
    for _ in range(steps):
        cases = [tickets.training_ticket(rng) for _ in range(64)]
        batch = processor.tokenizer([case["state"] for case in cases], padding=True, return_tensors="pt")
        bags = (table(batch["input_ids"]) * batch["attention_mask"][..., None]).sum(1)
        team, urgent = head(bags / 8).split([4, 2], dim=1)
        loss = cross_entropy(team, gold_indices(cases, "team")) + cross_entropy(
            urgent, gold_indices(cases, "urgent")
        )
        learn(loss)
    print(f"embeddings warmed up: loss {loss.item():.3f}", flush=True)


def tower(model: Any, processor: Any, rng: random.Random, steps: int = 2000) -> None:
    """Tell the direction from the mean of each frame pair's tokens."""
    head = torch.nn.Linear(model.config.vision_config.out_hidden_size, len(scenes.DIRECTIONS))
    learn = learner(model, head, 3e-3, steps)
    pairs = scenes.FRAME_COUNT // 2
    for _ in range(steps):
        cases = [scenes.clip(rng) for _ in range(16)]
        batch = processor.video_processor([case["videos"][0] for case in cases], return_tensors="pt")
        tokens = model.visual(batch["pixel_values_videos"], batch["video_grid_thw"]).pooler_output
        logits = head(tokens.view(len(cases) * pairs, -1, head.in_features).mean(1))
        loss = cross_entropy(logits, gold_indices(cases, "direction").repeat_interleave(pairs))
        learn(loss)
    print(f"tower warmed up: loss {loss.item():.3f}", flush=True)
