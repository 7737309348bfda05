from typing import NoReturn, final

import numpy as np
from numpy.typing import NDArray

__all__ = ["VERSION", "Model", "run_command"]

VERSION: str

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
    def preload(self) -> None: ...

def run_command(programs: str, arguments: list[str]) -> NoReturn: ...
