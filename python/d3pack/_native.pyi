from typing import NoReturn, final

import numpy as np
from numpy.typing import NDArray

from ._errors import Error

__all__ = ["VERSION", "Model", "Queue", "run_command"]

VERSION: str

@final
class Queue:
    def __new__(cls, shared: str | None) -> Queue: ...

@final
class Model:
    def __new__(cls, bundle: str, settings: str) -> Model: ...
    @property
    def name(self) -> str: ...
    @property
    def warning(self) -> str | None: ...
    def answer(
        self, request: str, images: dict[str, tuple[NDArray[np.uint8 | np.uint16], str, int]]
    ) -> tuple[str, list[str]]: ...
    def advance(
        self,
        queue: Queue,
        request: str | None,
        images: dict[str, tuple[NDArray[np.uint8 | np.uint16], str, int]],
    ) -> list[tuple[str, list[str]] | Error]: ...
    def engine(self) -> str: ...
    def preload(self) -> None: ...

def run_command(programs: str, arguments: list[str]) -> NoReturn: ...
