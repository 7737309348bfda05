"""Emits MIL operations with stable names, shared constants and stand-in weights."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Var, types


class Builder:
    """One function under construction.

    No weight is ever read here, and no operation may have only weights as inputs: coremltools would
    evaluate it at full size.
    """

    def __init__(self, tensors: dict[str, dict[str, Any]]) -> None:
        self.records: dict[str, tuple[str, int]] = {}
        self.unused = set(tensors)
        self._tensors = tensors
        self._constants: dict[tuple[Any, ...], Var] = {}
        self._scope = ""
        self._count = 0

    def enter(self, scope: str) -> None:
        """Starts the names of later operations with `scope`, so that a fault can be traced to its layer."""
        self._scope, self._count = scope, 0

    def op(self, kind: str, name: str | None = None, **arguments: Any) -> Any:
        """Any operation. Arguments that are plain values become shared constants."""
        self._count += 1
        for key, value in arguments.items():
            if key != "values" and not isinstance(value, Var):
                arguments[key] = self.constant(value)
        return getattr(mb, kind)(name=name or f"{self._scope}_{kind}_{self._count}", **arguments)

    def constant(self, value: Any) -> Var:
        """A constant held in the protobuf, once however often it is used."""
        if isinstance(value, list | tuple):
            value = np.array(value, np.int32)
        is_numpy = isinstance(value, np.ndarray | np.generic)
        key = (value.dtype.str, value.shape, value.tobytes()) if is_numpy else (type(value), value)
        if key not in self._constants:
            self._constants[key] = mb.const(val=value, name=f"const_{len(self._constants)}")
        return self._constants[key]

    def weight(self, name: str, transform: str = "none", shape: Sequence[int] | None = None) -> Var:
        """The source tensor `name`, which the plan must store with this transform."""
        stored = self._tensors[name]
        if stored["transform"] != transform:
            raise ValueError(f"{name} is stored as {stored['transform']}, but the graph needs {transform}")
        self.unused.discard(name)
        label, parts = name.replace(".", "_"), stored["parts"]
        if stored["decoder"] is None:
            return self._stand_in(label, parts[0], shape)
        arguments = {
            part["parameter"]: self._stand_in(f"{label}_{part['parameter']}", part) for part in parts
        }
        return getattr(mb, stored["decoder"])(name=label, **arguments)

    def _stand_in(self, name: str, part: dict[str, Any], shape: Sequence[int] | None = None) -> Var:
        self.records[name] = part["record"]
        one = np.ones((), types.nptype_from_builtin(types.string_to_builtin(part["type"])))
        return mb.const(val=np.broadcast_to(one, shape or part["shape"]), name=name)

    def linear(self, x: Var, layer: str) -> Var:
        """A projection with no bias."""
        return self.adapted(x, layer, lambda _: self._product(x, layer))

    def adapted(self, x: Var, layer: str, base: Callable[[str | None], Var], name: str | None = None) -> Var:
        """The layer's own product, which `base` makes under a name, plus that of any unmerged adapter."""
        if f"{layer}.lora_A.weight" not in self._tensors:
            return base(name)
        update = self._product(self._product(x, f"{layer}.lora_A"), f"{layer}.lora_B")
        return self.add(base(None), update, name)

    def _product(self, x: Var, layer: str) -> Var:
        weight = self.weight(f"{layer}.weight")
        zeros = np.zeros(weight.shape[0], types.nptype_from_builtin(weight.dtype))
        return self.op("linear", x=x, weight=weight, bias=zeros)

    def add(self, x: Var, y: Any, name: str | None = None) -> Var:
        return self.op("add", name, x=x, y=_like(x, y))

    def sub(self, x: Any, y: Any) -> Var:
        return self.op("sub", x=x, y=_like(x, y))

    def mul(self, x: Var, y: Any, name: str | None = None) -> Var:
        return self.op("mul", name, x=x, y=_like(x, y))

    def clip(self, x: Var, least: float, most: float) -> Var:
        return self.op("clip", x=x, alpha=_like(x, least), beta=_like(x, most))

    def matmul(self, x: Any, y: Var, transpose_x: bool = False, transpose_y: bool = False) -> Var:
        return self.op("matmul", x=x, y=y, transpose_x=transpose_x, transpose_y=transpose_y)

    def cast(self, x: Var, dtype: str) -> Var:
        return self.op("cast", x=x, dtype=dtype)

    def reshape(self, x: Var, *shape: int) -> Var:
        return x if x.shape == shape else self.op("reshape", x=x, shape=shape)

    def transpose(self, x: Var, *order: int) -> Var:
        return self.op("transpose", x=x, perm=order)

    def split(self, x: Var, sizes: Sequence[int], axis: int) -> list[Var]:
        if len(sizes) == 1:
            return [x]
        if len(set(sizes)) == 1:
            return list(self.op("split", x=x, num_splits=len(sizes), axis=axis))
        return list(self.op("split", x=x, split_sizes=sizes, axis=axis))

    def concat(self, parts: Sequence[Var], axis: int) -> Var:
        return parts[0] if len(parts) == 1 else self.op("concat", values=parts, axis=axis, interleave=False)

    def repeat_heads(self, x: Var, heads: int) -> Var:
        """Repeats each head of `[batch, heads, rows, width]` in place until there are `heads`."""
        batch, own, rows, width = x.shape
        if own == heads:
            return x
        tiled = self.op("tile", x=self.reshape(x, batch * own, 1, rows, width), reps=(1, heads // own, 1, 1))
        return self.reshape(tiled, batch, heads, rows, width)

    def normalised(self, x: Var, reduction: str, epsilon: float) -> Var:
        """`x / sqrt(reduction(x²) + epsilon)` along the last axis, in fp32: fp16 cannot square 256."""
        wide = self.cast(x, "fp32")
        squares = self.op(reduction, x=self.mul(wide, wide), axes=[-1], keep_dims=True)
        return self.mul(wide, self.op("rsqrt", x=self.add(squares, epsilon), epsilon=np.float32(1e-12)))

    def rms_norm(self, x: Var, layer: str, epsilon: float, name: str | None = None) -> Var:
        """Qwen3.5's norm, in fp32."""
        gain = self.weight(f"{layer}.weight", "one_plus")
        return self.mul(self.normalised(x, "reduce_mean", epsilon), gain, name)


def _like(x: Any, y: Any) -> Any:
    """A plain number takes the type of the tensor that it meets."""
    return types.nptype_from_builtin(x.dtype)(y) if isinstance(y, int | float) else y
