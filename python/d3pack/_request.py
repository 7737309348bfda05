"""Turns Python values into a request's JSON text and the arrays that it refers to."""

from __future__ import annotations

import json
import os
import struct
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ._errors import InputError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    # Height x width x channels, the channels' letters, and the EXIF orientation.
    Pixels = tuple[NDArray[np.uint8 | np.uint16], str, int]

MANY_HINT = 'write it as ({"state": text} for text in frame["Summary"])'
_IMAGE_HINT = "give a path, a data URL, a Pillow image, or a uint8 array of height x width x 3"
_ARRAY_CHANNELS = {1: "L", 3: "RGB", 4: "RGBA"}
_ORIENTATION_TAG = 0x0112


class Media:
    """Gives each image in memory a name that no file can have."""

    def __init__(self) -> None:
        self.arrays: dict[str, Pixels] = {}

    def image(self, image: object, place: str) -> str:
        if isinstance(image, str | os.PathLike):
            return os.fsdecode(image)
        name = f"\0{place}"
        self.arrays[name] = _pixels(image, place)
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


def encoded(given: object) -> tuple[str, dict[str, Pixels]]:
    """A request's JSON text, and the arrays that it refers to."""
    if not isinstance(given, Mapping):
        raise InputError(f"a request must be a dictionary, not {_kind(given)}", MANY_HINT)
    media = Media()
    request = dict(given)
    for key, convert in (("images", media.image), ("videos", media.video)):
        if request.get(key) is not None:
            request[key] = each(request[key], key, convert)
    if request.get("assets") is not None:
        request["assets"] = media.assets(request["assets"])
    return text(request), media.arrays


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


def _pixels(image: Any, place: str) -> Pixels:
    pillow = sys.modules.get("PIL.Image")
    if not (pillow and isinstance(image, pillow.Image)):
        array = _array(image, place)
        return array, _ARRAY_CHANNELS[array.shape[2]], 1
    try:
        # Loading turns a TIFF upright and removes its tag.
        image.load()
        array, channels = _of_pillow(image, place)
    except InputError:
        raise
    except (OSError, ValueError) as cause:
        raise InputError(
            f"{place} cannot be read: {cause}", "give a whole image that is still open"
        ) from None
    return array, channels, _orientation(image)


def _array(image: Any, place: str) -> NDArray[np.uint8 | np.uint16]:
    # Imported late, so that the command line works whatever state numpy is in.
    import numpy as np

    if not hasattr(image, "__array_interface__") and not hasattr(image, "__array__"):
        raise InputError(f"{place} is {_kind(image)}, not an image", _IMAGE_HINT)
    array = np.asarray(image)
    if array.dtype.name not in ("uint8", "uint16", "bool"):
        hint = "scale the values to 0..255 and use `.astype('uint8')`"
        raise InputError(f"{place} holds {array.dtype}, not uint8, uint16 or bool", hint)
    # Two channels are more often a flow field or a camera's YUYV than grey and alpha.
    if array.size == 0 or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(f"{place} has the shape {array.shape}", _IMAGE_HINT)
    if array.dtype == bool:
        return np.atleast_3d(np.where(array, np.uint8(255), np.uint8(0)))
    return np.atleast_3d(np.require(array, array.dtype.name, "A"))


def _of_pillow(image: Any, place: str) -> tuple[NDArray[np.uint8 | np.uint16], str]:
    import numpy as np

    key = image.info.get("transparency")
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        values = np.asarray(image)
        if image.mode == "F" or (values.size and not 0 <= values.min() <= values.max() <= 65535):
            hint = "scale the values to 0..255 and use `.convert('L')`"
            raise InputError(f"{place} has the mode {image.mode}, and no known value for white", hint)
        # Mode I holds the 16 bits of some files, and also the 8 bits of an image that was converted to it.
        if image.mode == "I" and image.format is None and values.max(initial=0) <= 255:
            values = values * 257
        grey = _array(values.astype(np.uint16), place)
        if key is None:
            return grey, "L"
        return np.dstack([grey, (values != key).astype(np.uint16) * 65535]), "LA"
    if image.mode == "La":
        image = image.convert("LA")
    if image.mode not in ("RGBA", "RGBa", "LA", "P", "PA") and key is None:
        return _array(image.convert("RGB"), place), "RGB"
    array = _array(image if image.mode == "RGBa" else image.convert("RGBA"), place)
    # As with a path, an alpha of zero everywhere is padding in a BMP, and a blank picture in other files.
    if image.format and not array[..., 3].any():
        return (array, "RGBX") if image.format in ("BMP", "DIB") else (np.full_like(array, 255), "RGBA")
    return array, "RGBa" if image.mode == "RGBa" else "RGBA"


def _orientation(image: Any) -> int:
    try:
        orientation = image.getexif().get(_ORIENTATION_TAG)
    except (SyntaxError, ValueError, struct.error):
        # Viewers ignore EXIF that is broken.
        return 1
    return int(orientation) if orientation in range(1, 9) else 1


def _kind(value: object) -> str:
    return f"a value of type {type(value).__name__}"
