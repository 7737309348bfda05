"""What lets DeltaNet start each question from the end of a shared state.

The host pads the state on the left so that it ends with a chunk, and starts each question on a chunk. The
first question simply follows the state. The first chunk of every later one *rewinds* to where that began.
"""

from collections.abc import Callable

import numpy as np
from coremltools.converters.mil.mil import Var

from d3pack_graphs.builder import Builder

CHUNK = 64


class Branches:
    def __init__(self, b: Builder, blocks: Var, rewinds: Var, state_end: Var) -> None:
        chunks = rewinds.shape[0]
        rewinds, previous = b.reshape(rewinds, chunks, 1), np.eye(chunks, k=-1, dtype=np.float16)
        self._b = b
        self._is_real = b.clip(b.add(b.reshape(blocks, blocks.shape[0], 1), 1), 0, 1)
        self._state_end = b.reshape(state_end, 1, chunks)
        # Row c marks the chunk that chunk c follows.
        detour = b.sub(b.matmul(self._state_end, previous), previous)
        self._follows = b.add(b.mul(rewinds, detour), previous)
        self._next_rewinds = b.reshape(b.matmul(previous.T.copy(), rewinds), chunks, 1, 1, 1)
        self._next_follows = b.add(b.mul(self._next_rewinds, -1), 1)

    def without_padding(self, x: Var) -> Var:
        """Rows of zeros write nothing, so padding before the state is as good as none."""
        return self._b.mul(x, self._is_real)

    def convolve(self, x: Var, tail: int, convolution: Callable[[Var], Var]) -> Var:
        """Runs `convolution` with each chunk preceded by the last `tail` rows of the one that it follows."""
        b, (length, channels) = self._b, x.shape
        chunks = length // CHUNK
        rows = b.reshape(x, chunks, CHUNK, channels)
        ends = b.reshape(b.split(rows, [CHUNK - tail, tail], 1)[1], chunks, tail * channels)
        before = b.reshape(b.matmul(self._follows, ends), chunks, tail, channels)
        mixed = convolution(b.reshape(b.concat([before, rows], 1), chunks * (tail + CHUNK), channels))
        _, own = b.split(b.reshape(mixed, channels, chunks, tail + CHUNK), [tail, CHUNK], 2)
        return b.reshape(own, 1, channels, length)

    def states(self, carry: Var, added: Var, scan: Callable[[Var, Var], Var]) -> Var:
        """The delta rule's state at the start of each chunk, from a single `scan`.

        A chunk's state is `own + inherited @ shared`. The scan runs on `own` and `inherited` side by side,
        and a rewind sets them to zero and the identity. `shared` is `own` just after the state.
        """
        b, (chunks, heads, rows, width) = self._b, added.shape
        identity = b.mul(self._next_rewinds, np.eye(rows, dtype=np.float16))
        both = b.concat([b.mul(added, self._next_follows), b.repeat_heads(identity, heads)], 3)
        own, inherited = b.split(scan(b.mul(carry, self._next_follows), both), [width, rows], 3)
        shared = b.matmul(self._state_end, b.reshape(own, chunks, heads * rows * width))
        return b.add(own, b.matmul(inherited, b.reshape(shared, 1, heads, rows, width)))
