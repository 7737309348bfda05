"""Turns Python values into a request's JSON text and the arrays that it refers to."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ._errors import InputError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_IMAGE_HINT = "give a path, a data URL, a Pillow image, or a uint8 array of height x width x 3"


class Media:
    """Gives each image in memory a name that no file can have."""

    def __init__(self) -> None:
        self.arrays: dict[str, NDArray[np.uint8]] = {}

    def image(self, image: object, place: str) -> str:
        if isinstance(image, str | os.PathLike):
            return os.fsdecode(image)
        name = f"\0{len(self.arrays)}"
        self.arrays[name] = _rgb(image, place)
        return name

    def video(self, video: object, place: str) -> object:
        if isinstance(video, str | os.PathLike):
            return os.fsdecode(video)
        shape = getattr(video, "shape", None)
        # One colour image would otherwise pass for grey frames, three pixels wide.
        if shape is not None and len(shape) != 4:
            raise InputError(
                f"{place} has the shape {tuple(shape)}",
                "give frames x height x width x 3, or a list of images",
            )
        return each(video, place, self.image)

    def assets(self, assets: object) -> object:
        if not isinstance(assets, Mapping):
            raise InputError(f"`assets` is {_kind(assets)}", "give a dictionary of images by reference")
        return {reference: self.image(image, f"assets[{reference!r}]") for reference, image in assets.items()}


def each(items: object, place: str, convert: Callable[[object, str], object]) -> list[object]:
    """Converts a list's items. A lone path or image is iterable too, but is no list."""
    is_one = isinstance(items, str | bytes | Mapping) or getattr(items, "ndim", 4) < 4
    if is_one or not isinstance(items, Iterable):
        raise InputError(f"`{place}` must be a list, not {_kind(items)}", "put even a single item in a list")
    return [convert(item, f"{place}[{index}]") for index, item in enumerate(items)]


def text(request: dict[str, object]) -> str:
    try:
        return json.dumps(request, default=_plain)
    except (TypeError, ValueError, RecursionError) as cause:
        hint = "use strings, numbers, booleans, None, lists and dictionaries"
        raise InputError(f"the request cannot be written as JSON: {cause}", hint) from None


def _plain(value: Any) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    # numpy's arrays and scalars.
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it holds {_kind(value)}")


def _rgb(image: Any, place: str) -> NDArray[np.uint8]:
    # Imported late, so that the command line works whatever state numpy is in.
    import numpy as np

    pillow = sys.modules.get("PIL.Image")
    if pillow and isinstance(image, pillow.Image):
        image = image.convert("RGB")
    if not hasattr(image, "__array_interface__") and not hasattr(image, "__array__"):
        raise InputError(f"{place} is {_kind(image)}, not an image", _IMAGE_HINT)
    array = np.asarray(image)
    if array.dtype != np.uint8:
        hint = "scale the values to 0..255 and use `.astype('uint8')`"
        raise InputError(f"{place} holds {array.dtype}, not uint8", hint)
    if array.size == 0 or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(f"{place} has the shape {array.shape}", _IMAGE_HINT)
    # Grey is repeated and alpha is dropped, as in a file.
    return np.broadcast_to(np.atleast_3d(array)[:, :, :3], (*array.shape[:2], 3))


def _kind(value: object) -> str:
    return f"a value of type {type(value).__name__}"
