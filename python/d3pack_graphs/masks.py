"""The text graph's additive attention masks. They are computed, since a constant would grow with the
square of the bucket."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np
from coremltools.converters.mil.mil import Var

from d3pack_graphs.builder import Builder

# Finite, so that no row of scores can be all infinities.
MASK = 1e4


class PromptMasks:
    """For one padded prompt."""

    def __init__(self, b: Builder, key_valid: Var, is_causal: bool) -> None:
        self._b, self._is_causal = b, is_causal
        self._invalid = b.sub(b.reshape(key_valid, 1, 1, 1, key_valid.shape[0]), 1)
        self._padding = b.mul(self._invalid, MASK)

    def of_all(self, sizes: Sequence[int]) -> list[Var]:
        """One for each slice of the queries."""
        if not self._is_causal:
            return [self._padding] * len(sizes)
        b, length = self._b, sum(sizes)
        # Padding is moved beyond every query.
        keys = b.add(b.mul(b.cast(self._invalid, "fp32"), -length), _positions(length))
        return [b.mul(later, MASK) for later in _later(b, keys, sizes)]

    def of_read(self, onehot: Var, sizes: Sequence[int]) -> list[Var]:
        """The last token sees every real token under either attention mode."""
        return [self._padding] * len(sizes)


class BlockMasks:
    """For a state, which is block 0, and questions. A query sees the state and its own block.

    Padding is block -1, so it is hidden from every real token.
    """

    def __init__(self, b: Builder, blocks: Var, is_causal: bool) -> None:
        self._b, self._is_causal = b, is_causal
        self._queries = b.reshape(blocks, blocks.shape[0], 1)
        self._keys = b.reshape(blocks, 1, 1, 1, blocks.shape[0])
        self._outside_state = b.mul(_nonzero(b, self._keys), -MASK)

    def of_all(self, sizes: Sequence[int]) -> list[Var]:
        """One for each slice of the queries."""
        b, masks = self._b, self._of(self._queries, sizes)
        if not self._is_causal:
            return masks
        # This adds the state's later keys, which only the state's own queries have.
        in_state = b.add(self._outside_state, MASK)
        # Starting from an input keeps Core ML from folding all this into a constant.
        later = _later(b, b.add(b.cast(self._keys, "fp32"), _positions(sum(sizes))), sizes)
        return [b.add(mask, b.mul(own, in_state)) for mask, own in zip(masks, later, strict=True)]

    def of_read(self, onehot: Var, sizes: Sequence[int]) -> list[Var]:
        """The same for the rows that are read, which are never the state's."""
        return self._of(self._b.matmul(onehot, self._queries), sizes)

    def _of(self, queries: Var, sizes: Sequence[int]) -> list[Var]:
        apart = _apart(self._b, queries, self._keys, sizes)
        return [self._b.mul(differs, self._outside_state) for differs in apart]


class PackedMasks:
    """For prompts side by side, numbered from 0, with -1 for padding. A query sees only its own prompt, and
    there what `within` lets it.
    """

    def __init__(self, b: Builder, prompts: Var, within: PromptMasks | BlockMasks | None) -> None:
        self._b, self._within = b, within
        self._queries = b.reshape(prompts, prompts.shape[0], 1)
        self._keys = b.reshape(prompts, 1, 1, 1, prompts.shape[0])

    def of_all(self, sizes: Sequence[int]) -> list[Var]:
        """One for each slice of the queries."""
        return self._of(self._queries, sizes, self._within.of_all(sizes) if self._within else None)

    def of_read(self, onehot: Var, sizes: Sequence[int]) -> list[Var]:
        """The same for the rows that are read."""
        within = self._within.of_read(onehot, sizes) if self._within else None
        return self._of(self._b.matmul(onehot, self._queries), sizes, within)

    def _of(self, queries: Var, sizes: Sequence[int], within: list[Var] | None) -> list[Var]:
        b = self._b
        masks = [b.mul(differs, -MASK) for differs in _apart(b, queries, self._keys, sizes)]
        return [b.add(mask, own) for mask, own in zip(masks, within, strict=True)] if within else masks


def masks_of(b: Builder, given: dict[str, Var], is_causal: bool) -> PromptMasks | BlockMasks | PackedMasks:
    """The kind that a graph's inputs call for."""
    blocks = BlockMasks(b, given["blocks"], is_causal) if "blocks" in given else None
    if "prompts" not in given:
        return blocks or PromptMasks(b, given["key_valid"], is_causal)
    if is_causal and not blocks:
        is_real = b.clip(b.add(given["prompts"], 1), 0, 1)
        return PackedMasks(b, given["prompts"], PromptMasks(b, is_real, is_causal))
    return PackedMasks(b, given["prompts"], blocks)


def _apart(b: Builder, queries: Var, keys: Var, sizes: Sequence[int]) -> Iterator[Var]:
    """For each slice of the queries, 1 where the key has another number, and otherwise 0."""
    return (_nonzero(b, b.sub(own, keys)) for own in b.split(queries, sizes, 0))


def _nonzero(b: Builder, whole_numbers: Var) -> Var:
    sign = b.clip(whole_numbers, -1, 1)
    return b.mul(sign, sign)


def _positions(length: int) -> np.ndarray:
    """Positions past 2048 need fp32."""
    return np.arange(length, dtype=np.float32)


def _later(b: Builder, keys: Var, sizes: Sequence[int]) -> Iterator[Var]:
    """For each slice of the queries, -1 where the key's position is past the query's, and otherwise 0."""
    positions = _positions(sum(sizes))
    for size, end in zip(sizes, accumulate(sizes), strict=True):
        yield b.cast(b.clip(b.sub(positions[end - size : end, None], keys), -1, 0), "fp16")
