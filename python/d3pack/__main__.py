"""The `d3pack` command.

Converting imports locked versions of coremltools and numpy, and this interpreter may already have others
on its path or loaded. So the process becomes a fresh one that sees only the standard library.
"""

import os
import sys
from pathlib import Path
from typing import NoReturn

from . import _native


def main() -> NoReturn:
    script = Path(__file__).with_name("_isolated.py")
    isolated = [sys.executable, "-I", "-S", "-X", "utf8", str(script)]
    os.execv(sys.executable, [*isolated, _native.__file__, str(_programs()), *sys.argv[1:]])


def _programs() -> Path:
    """The folder where the installer put `d3pack` and `d3run`."""
    beside = Path(sys.argv[0]).resolve().parent
    if (beside / "d3run").is_file():
        return beside
    # As under `python -m d3pack`.
    from importlib import metadata

    recorded = (file for found in metadata.distributions(name="d3pack") for file in found.files or ())
    return next((Path(file.locate()).resolve().parent for file in recorded if file.name == "d3run"), beside)


if __name__ == "__main__":
    main()
