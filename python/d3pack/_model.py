"""Opening a bundle and asking it."""

import json
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Literal, cast

from . import _native, _request
from ._errors import InputError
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
        media = _request.Media()
        request: dict[str, object] = {"state": state, "questions": questions}
        if images is not None:
            request["images"] = _request.each(images, "images", media.image)
        if videos is not None:
            request["videos"] = _request.each(videos, "videos", media.video)
        if assets is not None:
            request["assets"] = media.assets(assets)
        if long_context:
            request["long_context"] = long_context
        response, notices = self._native.answer(_request.text(request), media.arrays)
        for notice in notices:
            warnings.warn(notice, stacklevel=2)
        return cast(Response, json.loads(response))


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
