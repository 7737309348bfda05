"""The targets and the optimiser that every stage of training uses."""

from collections.abc import Callable
from typing import Any

import torch


def gold_indices(cases: list[dict], name: str) -> torch.Tensor:
    """The position of each case's right option."""
    keys = list(cases[0]["questions"][name].get("criteria", [False, True]))
    return torch.tensor([keys.index(case["gold"][name]) for case in cases])


def learner(model: Any, head: torch.nn.Module, rate: float, steps: int) -> Callable[[torch.Tensor], None]:
    """A function that takes one step down a loss. Its rate rises, holds, and reaches zero after `steps`."""
    # A patch's 1,536 inputs move together, so the usual step would be far too long for their weights.
    patch_weight = model.visual.patch_embed.proj.weight
    others = [weight for weight in [*model.parameters(), *head.parameters()] if weight is not patch_weight]
    groups = [{"params": others}, {"params": [patch_weight], "lr": rate / 4}]
    optimizer = torch.optim.AdamW(groups, rate, betas=(0.9, 0.98), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: min((n + 1) / 30, 1, 2 - 2 * n / steps))

    def learn(loss: torch.Tensor) -> None:
        loss.backward()
        torch.nn.utils.clip_grad_norm_([*others, patch_weight], 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()

    return learn
