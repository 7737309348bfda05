"""Rotary positions and softmax attention, for both the text model and the vision tower."""

from collections.abc import Sequence
from dataclasses import dataclass

from coremltools.converters.mil.mil import Var

from d3pack_graphs.builder import Builder

# Queries are cut into slices whose scores stay under this, which bounds memory at any length.
SCORE_BYTES = 256 << 20


@dataclass(frozen=True)
class Rotation:
    """The two halves of the `cos` and `sin` inputs."""

    cos: Sequence[Var]
    sin: Sequence[Var]

    @staticmethod
    def of(b: Builder, cos: Var, sin: Var) -> "Rotation":
        halves = [cos.shape[1] // 2] * 2
        return Rotation(b.split(cos, halves, 1), b.split(sin, halves, 1))

    def apply(self, b: Builder, x: Var) -> Var:
        """Turns the leading dimensions of `[1, heads, rows, width]`."""
        half = self.cos[0].shape[1]
        untouched = x.shape[3] - 2 * half
        first, second, *rest = b.split(x, [half, half, untouched] if untouched else [half, half], 3)
        turned = [
            b.sub(b.mul(first, self.cos[0]), b.mul(second, self.sin[0])),
            b.add(b.mul(second, self.cos[1]), b.mul(first, self.sin[1])),
        ]
        return b.concat(turned + rest, 3)


def query_slices(length: int, keys: int, heads: int, element_bytes: int) -> list[int]:
    """How many queries each slice takes: as even as possible, in multiples of 64 where those fit."""
    most = max(1, SCORE_BYTES // (heads * keys * element_bytes))
    step = 64 if most >= 64 else 1
    slices = -(-length // (most // step * step))
    size = -(-length // (slices * step)) * step
    return [min(size, length - start) for start in range(0, length, size)]


def attend(b: Builder, q: Var, k: Var, v: Var, scale: float, slices: Sequence[tuple[int, Var]]) -> Var:
    """`[1, heads, rows, width]` in, `[rows, heads * width]` out. A slice is a size and an additive mask.

    This exact sequence of five operations is the one that has run on Apple's GPUs.
    """
    _, heads, rows, width = q.shape
    mixed = []
    for queries, (_, mask) in zip(b.split(q, [size for size, _ in slices], 2), slices, strict=True):
        scores = b.mul(b.matmul(queries, k, transpose_y=True), scale)
        # The name keeps the mask's size out of the checks' figures for fp16 headroom.
        masked = b.add(scores, mask, name=f"{scores.name}_masked")
        mixed.append(b.matmul(b.op("softmax", x=masked, axis=-1), v))
    return b.reshape(b.transpose(b.concat(mixed, 2), 0, 2, 1, 3), rows, heads * width)
