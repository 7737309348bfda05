"""Makes `import coremltools` load only its MIL builder and exporter, which halves its time."""

import gc
import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any

# coremltools imports these if it can, which takes seconds.
OPTIONAL = ["torch", "tensorflow", "sklearn", "scipy", "xgboost", "transformers", "executorch"]
# Each with all that is under it.
UNUSED = (
    "coremltools.converters._converters_entry.",
    "coremltools.converters.libsvm.",
    "coremltools.converters.mil.backend.nn.",
    "coremltools.converters.mil.frontend.",
    "coremltools.converters.mil.mil.passes.",
    "coremltools.converters.sklearn.",
    "coremltools.converters.xgboost.",
    "coremltools.models.",
    "coremltools.optimize.coreml.",
)


class _Absent:
    """What an unused module has under any name. It can be imported, and fails if it is used."""

    def __init__(self, *_: Any, **__: Any) -> None:
        raise RuntimeError("a part of coremltools that d3pack does not load was used")


class _UnusedFinder(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if f"{name}.".startswith(UNUSED) else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = lambda _: _Absent


def _import_sympys_core() -> None:
    """Fixed shapes need only its classes, to ask whether a size is symbolic."""
    spec = find_spec("sympy")
    if spec is not None:
        sympy = sys.modules["sympy"] = module_from_spec(spec)
        vars(sympy)["SYMPY_DEBUG"] = False
        core = import_module("sympy.core")
        vars(sympy).update({name: getattr(core, name) for name in ["Basic", "Expr", "Symbol"]})


def prepare() -> None:
    # Building makes many objects and little garbage, so frequent collection only costs time.
    gc.set_threshold(200_000, 2, 2)
    modules: dict[str, Any] = sys.modules
    modules.update(dict.fromkeys(OPTIONAL))
    sys.meta_path.insert(0, _UnusedFinder())
    _import_sympys_core()
