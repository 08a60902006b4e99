"""Let a constructor run as written, while its matrices get a shape and no memory."""

from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from glucli.observe.tape import mapped, tensors_in

_SIZED = {torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn, torch.full}
_FILLS = {
    *("uniform_", "normal_", "trunc_normal_", "constant_", "zero_", "fill_", "orthogonal_"),
    *("kaiming_uniform_", "kaiming_normal_", "erfinv_", "mul_", "div_", "add_", "clamp_", "copy_"),
}
_MOVES = ("to", "cuda", "cpu", "xpu", "pin_memory")
_LONGEST_VECTOR = 1 << 20


class Weightless(TorchFunctionMode):
    """Small tensors stay real, since constructors read rates and widths from them.

    A matrix of more than `most_real` values is made on the meta device.
    """

    def __init__(self, most_real: int) -> None:
        super().__init__()
        self._most_real = most_real

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if func in _SIZED:
            return func(*args, **kwargs | self._placed(func, args, kwargs))
        if name in _FILLS:
            target = args[0] if args else kwargs.get("tensor")
            if isinstance(target, Tensor) and target.is_meta:
                return target
        if name in _MOVES and args and isinstance(args[0], Tensor):
            dtypes = [getattr(a, "dtype", a) for a in (*args[1:], *kwargs.values())]
            return args[0].to(next((d for d in dtypes if isinstance(d, torch.dtype)), None))
        if kwargs.get("device") is not None and str(kwargs["device"]) != "meta":
            is_meta = any(tensor.is_meta for tensor in tensors_in(args[:1]))
            kwargs = kwargs | {"device": "meta" if is_meta else "cpu"}
        try:
            return func(*args, **kwargs)
        except RuntimeError:
            if len({tensor.is_meta for tensor in tensors_in((args, kwargs))}) < 2:
                raise
        if name == "__set__":  # A weight's `.data`, which would only be its starting values.
            return None
        args, kwargs = mapped(lambda tensor: tensor.to("meta"), (args, kwargs))
        return func(*args, **kwargs)

    def _placed(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        first = args[0] if args else kwargs.get("size", ())
        shape = [int(size) for size in (first if isinstance(first, list | tuple) else args)]
        most = _LONGEST_VECTOR if len(shape) - shape.count(1) < 2 else self._most_real
        is_meta = prod(shape) > most or str(kwargs.get("device")) == "meta"
        return {"device": "meta" if is_meta else "cpu"}
