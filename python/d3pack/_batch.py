"""Many requests through one queue of the model's."""

from collections import deque
from collections.abc import Iterator, Mapping

from . import _native, _request
from ._errors import Error, InputError

Reply = tuple[str, list[str]]
"""A response as JSON, and its warnings."""

# Requests that fail have no prompts, so without this any number could wait behind one that does.
_MOST_WAITING = 256


def outcomes(
    model: _native.Model, queue: _native.Queue, requests: Iterator[Mapping[str, object]]
) -> Iterator[Reply | Error]:
    # For each request that has not been yielded: why it was refused, or None if it was queued.
    waiting: deque[Error | None] = deque()
    finished: deque[Reply | Error] = deque()

    def ready() -> Iterator[Reply | Error]:
        while waiting and (waiting[0] or finished):
            yield waiting.popleft() or finished.popleft()

    for request in requests:
        try:
            finished += model.advance(queue, *_request.encoded(request))
            waiting.append(None)
        except InputError as refusal:
            waiting.append(refusal)
        if len(waiting) > _MOST_WAITING:
            finished += model.advance(queue, None, {})
        yield from ready()
    finished += model.advance(queue, None, {})
    yield from ready()
