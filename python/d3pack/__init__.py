"""Answers Decision 3.0 (d3) requests from a bundle that `d3pack convert` wrote.

>>> model = d3pack.load("dist/d3-mini")
>>> response = model.system_one("Checkout fails.", {"down": {"type": "noul", "instructions": "Is it down?"}})
>>> response["answers"]["down"]["noul"]
"""

from ._errors import Error, InputError, MachineError
from ._model import Model, load
from ._native import VERSION
from ._types import Answer, Box, Engine, Image, Moment, Question, Response, Usage, Video

__version__ = VERSION
__all__ = [
    "Answer",
    "Box",
    "Engine",
    "Error",
    "Image",
    "InputError",
    "MachineError",
    "Model",
    "Moment",
    "Question",
    "Response",
    "Usage",
    "Video",
    "load",
]
