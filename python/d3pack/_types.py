"""The shapes of requests and responses. All are plain dictionaries at run time."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, TypeAlias, TypedDict


class Pixels(Protocol):
    """A numpy array, a Pillow image, or anything else that shares its pixels in their way."""

    @property
    def __array_interface__(self) -> Any: ...


Image: TypeAlias = str | os.PathLike[str] | Pixels
"""A path, a data URL, a Pillow image, or a uint8, uint16 or bool array of height x width (x channels)."""

Video: TypeAlias = str | os.PathLike[str] | Iterable[Image]
"""A path, a data URL, or frames taken two a second: several images, or one array with frames first."""

Question: TypeAlias = Mapping[str, Any]
"""`type`, `instructions` and `criteria`, as in a JSON request."""


class Engine(TypedDict):
    """Which engine answers. `detail` is the whole message of the failure that led to a fallback."""

    backend: str
    compute_units: str | None
    is_fallback: bool
    reason: str
    detail: str | None


class Box(TypedDict):
    """Edges as fractions of the picture's height and width."""

    top: float
    bottom: float
    left: float
    right: float


class Moment(TypedDict):
    """One step of a track."""

    time: float
    box: Box
    confidence: float
    visible: float


class _Typed(TypedDict):
    type: Any


class Answer(_Typed, total=False):
    """The keys depend on `type`. A question that failed has `error`, `message` and `reason` instead."""

    choice: str
    noul: float
    score: float
    probabilities: dict[str, float]
    confidence: float
    legend: dict[str, str]
    box: Box
    time: float
    track: list[Moment]
    tuned: bool
    error: str
    message: str
    reason: str


class Usage(TypedDict):
    input_tokens: int
    output_tokens: int


class Response(TypedDict):
    """What `d3run ask` prints for a request."""

    model: str
    answers: dict[str, Answer]
    usage: Usage
