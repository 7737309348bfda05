"""Opening a bundle and asking it."""

import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, cast, overload

from . import _batch, _native, _request
from ._errors import Error, InputError
from ._types import Engine, Image, Question, Response, Video


class Model:
    """An open bundle, from `load`. Threads may share it, and take turns; other threads run meanwhile."""

    def __init__(self, native: _native.Model) -> None:
        self._native = native

    def __repr__(self) -> str:
        return f"<d3pack.Model {self.name!r}>"

    @property
    def name(self) -> str:
        """The model's name in responses."""
        return self._native.name

    @property
    def engine(self) -> Engine:
        """What computed the latest answer, and why; before the first, what will be tried."""
        return cast(Engine, json.loads(self._native.engine()))

    def preload(self) -> None:
        """Loads and runs every graph once, so that no request waits for that."""
        self._native.preload()

    def system_one(
        self,
        state: object = None,
        questions: Mapping[str, Question] | None = None,
        *,
        images: Iterable[Image] | None = None,
        videos: Iterable[Video] | None = None,
        assets: Mapping[str, Image] | None = None,
        long_context: bool = False,
    ) -> Response:
        """Answers each question about `state`, which is any JSON value, and the media.

        A fault of the whole request raises `InputError` or `MachineError`. A question that fails alone has
        `error` and `message` in its answer. Paths are opened as given, so pass none from strangers.
        """
        request = {
            "state": state,
            "questions": questions,
            "images": images,
            "videos": videos,
            "assets": assets,
        }
        if long_context:
            request["long_context"] = long_context
        return _response(self._native.answer(*_request.encoded(request)))

    @overload
    def answer_many(
        self,
        requests: Iterable[Mapping[str, object]],
        questions: Mapping[str, Question] | None = None,
        *,
        return_exceptions: Literal[False] = False,
    ) -> Iterator[Response]: ...

    @overload
    def answer_many(
        self,
        requests: Iterable[Mapping[str, object]],
        questions: Mapping[str, Question] | None = None,
        *,
        return_exceptions: bool,
    ) -> Iterator[Response | Error]: ...

    def answer_many(
        self,
        requests: Iterable[Mapping[str, object]],
        questions: Mapping[str, Question] | None = None,
        *,
        return_exceptions: bool = False,
    ) -> Iterator[Response | Error]:
        """Yields each request's response in order, reading ahead only to fill the model's calls.

        A request has `system_one`'s arguments as its keys, and `questions` are for those that have none.
        A fault of a whole request is raised in its turn, or with `return_exceptions` yielded in its place.
        """
        if isinstance(requests, str | bytes | Mapping) or hasattr(requests, "columns"):
            raise InputError("`requests` must be many dictionaries", _request.MANY_HINT)
        shared = None if questions is None else _request.text({"questions": questions})
        return _responses(
            _batch.outcomes(self._native, _native.Queue(shared), iter(requests)), return_exceptions
        )


def _response(reply: _batch.Reply) -> Response:
    text, notices = reply
    for notice in notices:
        warnings.warn(notice, stacklevel=3)
    return cast(Response, json.loads(text))


def _responses(
    outcomes: Iterator[_batch.Reply | Error], return_exceptions: bool
) -> Iterator[Response | Error]:
    for index, outcome in enumerate(outcomes):
        if not isinstance(outcome, Error):
            yield _response(outcome)
        elif return_exceptions:
            yield outcome
        else:
            raise type(outcome)(f"request {index}: {outcome.message}", outcome.hint)


def load(
    bundle: str | os.PathLike[str],
    *,
    backend: Literal["auto", "coreml", "mil", "native"] = "auto",
    precision: Literal["fp16", "fp32"] = "fp16",
    compute_units: Literal["cpu-and-gpu", "cpu", "cpu-and-neural-engine", "all"] = "cpu-and-gpu",
    memory_budget: int | None = None,
    confidence: Literal["entropy", "router"] = "entropy",
    permutation_averaging: bool = False,
    threads: int | None = None,
    file_check: bool = True,
    max_pixels: int | None = None,
) -> Model:
    """Opens the bundle in this folder. The settings are `d3run ask`'s flags; `memory_budget` is in bytes."""
    for name, count in (("memory_budget", memory_budget), ("threads", threads), ("max_pixels", max_pixels)):
        if count is not None and not (isinstance(count, int) and 0 < count < 2**63):
            raise InputError(f"`{name}` is {count!r}", "give a whole number above zero, or None")
    settings: dict[str, object] = {
        "backend": str(backend),
        "precision": str(precision),
        "compute_units": str(compute_units),
        "memory_budget": memory_budget,
        "confidence": str(confidence),
        "permutation_averaging": bool(permutation_averaging),
        "threads": threads,
        "file_check": bool(file_check),
        "max_pixels": max_pixels,
    }
    native = _native.Model(os.fsdecode(bundle), json.dumps(settings))
    if native.warning:
        warnings.warn(native.warning, stacklevel=2)
    return Model(native)
