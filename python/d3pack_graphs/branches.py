"""What tells DeltaNet which tokens come before each of a call's, when the call holds more than one prompt.

The host starts each prompt and each question on a chunk, and pads a shared state on the left so that it ends
with one. The first question simply follows its state. The first chunk of every later one *rewinds* to where
that began.
"""

from collections.abc import Callable

import numpy as np
from coremltools.converters.mil.mil import Var

from d3pack_graphs.builder import Builder

CHUNK = 64

Scan = Callable[[Var, Var], Var]


class Branches:
    """`numbers` is negative for padding. Row c of `_follows` marks the chunk that chunk c follows."""

    _follows: Var | None = None

    def __init__(self, b: Builder, numbers: Var) -> None:
        self._b = b
        self._is_real = b.clip(b.add(b.reshape(numbers, numbers.shape[0], 1), 1), 0, 1)

    @staticmethod
    def of(b: Builder, given: dict[str, Var]) -> "Branches | None":
        """The kind that a graph's inputs call for."""
        if "rewinds" in given:
            return _OneState(b, given)
        if "follows" in given:
            return _PackedStates(b, given)
        return _PackedPrompts(b, given) if "continued" in given else None

    def without_padding(self, x: Var) -> Var:
        """Rows of zeros write nothing, so padding before a prompt is as good as none."""
        return self._b.mul(x, self._is_real)

    def convolve(self, x: Var, tail: int, convolution: Callable[[Var], Var]) -> Var:
        """Runs `convolution` with each chunk preceded by the last `tail` rows of the one that it follows."""
        if self._follows is None:
            return convolution(x)
        b, (length, channels) = self._b, x.shape
        chunks = length // CHUNK
        rows = b.reshape(x, chunks, CHUNK, channels)
        ends = b.reshape(b.split(rows, [CHUNK - tail, tail], 1)[1], chunks, tail * channels)
        before = b.reshape(b.matmul(self._follows, ends), chunks, tail, channels)
        mixed = convolution(b.reshape(b.concat([before, rows], 1), chunks * (tail + CHUNK), channels))
        _, own = b.split(b.reshape(mixed, channels, chunks, tail + CHUNK), [tail, CHUNK], 2)
        return b.reshape(own, 1, channels, length)

    def states(self, carry: Var, added: Var, scan: Scan) -> Var:
        """The delta rule's state at the start of each chunk."""
        raise NotImplementedError


class _OneState(Branches):
    def __init__(self, b: Builder, given: dict[str, Var]) -> None:
        chunks = given["rewinds"].shape[0]
        rewinds, previous = b.reshape(given["rewinds"], chunks, 1), np.eye(chunks, k=-1, dtype=np.float16)
        super().__init__(b, given["blocks"])
        self._state_end = b.reshape(given["state_end"], 1, chunks)
        detour = b.sub(b.matmul(self._state_end, previous), previous)
        self._follows = b.add(b.mul(rewinds, detour), previous)
        self._next_rewinds = b.reshape(b.matmul(previous.T.copy(), rewinds), chunks, 1, 1, 1)
        self._next_follows = b.add(b.mul(self._next_rewinds, -1), 1)

    def states(self, carry: Var, added: Var, scan: Scan) -> Var:
        """A chunk's state is `own + inherited @ shared`. One scan runs on `own` and `inherited` side by side,
        and a rewind sets them to zero and the identity. `shared` is `own` just after the state.
        """
        b, (chunks, heads, rows, width) = self._b, added.shape
        identity = b.mul(self._next_rewinds, np.eye(rows, dtype=np.float16))
        both = b.concat([b.mul(added, self._next_follows), b.repeat_heads(identity, heads)], 3)
        own, inherited = b.split(scan(b.mul(carry, self._next_follows), both), [width, rows], 3)
        shared = b.matmul(self._state_end, b.reshape(own, chunks, heads * rows * width))
        return b.add(own, b.matmul(inherited, b.reshape(shared, 1, heads, rows, width)))


class _PackedPrompts(Branches):
    """The host leaves enough padding between prompts that the plain convolution reaches only zeros."""

    def __init__(self, b: Builder, given: dict[str, Var]) -> None:
        super().__init__(b, given["prompts"])
        self._continued = self._by_chunk(given["continued"])

    def states(self, carry: Var, added: Var, scan: Scan) -> Var:
        """A chunk that the next does not continue hands on zeros."""
        return scan(self._b.mul(carry, self._continued), self._b.mul(added, self._continued))

    def _by_chunk(self, flags: Var) -> Var:
        return self._b.reshape(flags, flags.shape[0], 1, 1, 1)


class _PackedStates(_PackedPrompts):
    def __init__(self, b: Builder, given: dict[str, Var]) -> None:
        super().__init__(b, given)
        self._follows = given["follows"]
        self._in_state, self._held = (
            self._by_chunk(given["state_chunks"]),
            self._by_chunk(given["held_chunks"]),
        )
        self._ends = b.add(b.mul(self._continued, -1), 1)

    def states(self, carry: Var, added: Var, scan: Scan) -> Var:
        """A first scan reads each state, and holds the result while its questions pass. A second reads
        everything, and takes up that result at each rewind. Neither needs a product wider than a head.
        """
        b, (chunks, heads, rows, _) = self._b, added.shape
        hold = b.repeat_heads(b.mul(self._held, np.eye(rows, dtype=np.float16)), heads)
        held = scan(b.add(b.mul(carry, self._in_state), hold), b.mul(added, self._in_state))
        first, later = b.split(held, [1, chunks - 1], 0)
        resumed = b.mul(b.concat([later, first], 0), self._ends)
        return scan(b.mul(carry, self._continued), b.add(b.mul(added, self._continued), resumed))
