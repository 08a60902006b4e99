"""Record the operators that a module runs. A product with a weight is answered at random."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import zip_longest
from math import prod
from typing import Any, Literal

import torch
from msgspec import Struct
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from glucli.observe.standins import CPU, StandIn, on_cpu

StepKind = Literal["input", "constant", "projection", "mixing", "statistic", "selection", "plain"]

_MOST_STEPS = 12_000
_MOST_VALUES = 40_000_000
_MOST_EXPERTS = 1024
_MOST_AT_ONCE = 1_000_000

# For each product, where its two factors are among the arguments.
_PRODUCTS = {"mm": 0, "bmm": 0, "mv": 0, "_grouped_mm": 0, "addmm": 1, "baddbmm": 1, "addmv": 1}
_KINDS: dict[StepKind, str] = {
    "mixing": "convolution cumsum cumprod _fft_r2c _fft_c2c avg_pool2d max_pool2d_with_indices",
    "statistic": "mean sum var std var_mean std_mean amax amin linalg_vector_norm logsumexp",
    "selection": "topk sort argmax argmin max min kthvalue multinomial",
    "constant": "zeros_like ones_like empty_like full_like new_zeros new_ones new_empty new_full",
}
_KIND_OF = {name: kind for kind, names in _KINDS.items() for name in names.split()}
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_LOOKUPS = ("index", "index_select")
_COPIES = ("_to_copy", "clone", "detach", "alias")


class TooLongError(BaseException):
    """No `except Exception` in the model's code may swallow this."""


class MisfitError(RuntimeError):
    """A weight was given another width than it takes."""


class Matmul(Struct, eq=False):
    """A product of activations with a weight."""

    slots: frozenset[int]
    d_in: int
    d_out: int
    operand: Tensor
    axis: int
    """The axis of the operand that is d_in wide."""
    biases: frozenset[int]
    makers: list["Operation"]
    """The steps that made the operand."""
    start: int = 0
    """Where in its parameter the weight begins."""


class Operation(Struct, eq=False):
    number: int
    name: str
    kind: StepKind
    outputs: list[Tensor]
    parents: list["Operation"] = []
    func: Any = None
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = {}
    learnt: frozenset[int] = frozenset()
    """For a constant, the parameters that it was made from."""
    projection: Matmul | None = None
    children: list["Operation"] = []


def tensors_in(value: object) -> Iterator[Tensor]:
    for item in value if isinstance(value, (list, tuple)) else (value,):
        if isinstance(item, Tensor):
            yield item
        elif isinstance(item, (list, tuple, dict)) and item:
            yield from tensors_in(list(item.values()) if isinstance(item, dict) else item)


def mapped(change: Callable[[Tensor], object], value: Any) -> Any:
    if isinstance(value, Tensor):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)(mapped(change, item) for item in value)
    return {k: mapped(change, v) for k, v in value.items()} if type(value) is dict else value


def reach(
    start: Iterable[Operation],
    way: Literal["parents", "children"],
    through: Callable[[Operation], bool],
) -> list[Operation]:
    """Return these steps and all that they lead to, in order. Only some steps lead further."""
    found = set(start)
    waiting = list(found)
    while waiting:
        if through(step := waiting.pop()):
            waiting += (new := set(getattr(step, way)) - found)
            found |= new
    return sorted(found, key=lambda step: step.number)


class Tape(TorchDispatchMode):
    def __init__(self, vectors: dict[int, int], inputs: Iterable[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.steps: list[Operation] = []
        self.used: set[int] = set()
        """Matrices that served as something else than a projection: a table, a kernel, a bias."""
        self.searched: set[int] = set()
        self.untraced: list[Matmul] = []
        """Products with values that don't come from the input, as far as the operators show."""
        self._vectors = vectors
        self._makers: dict[int, Operation] = {}
        self._writers: dict[int, Operation] = {}
        self._values = 0
        self._random = torch.Generator().manual_seed(0)
        for tensor in inputs:
            self._record(Operation(len(self.steps), "input", "input", [tensor]))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the first operator imports the compiler, which takes a second.

    @property
    def effort(self) -> float:
        """The share that is spent of the time and memory that one module may take."""
        return max(len(self.steps) / _MOST_STEPS, self._values / _MOST_VALUES)

    def erase(self) -> None:
        """Free the tensors now. The steps form cycles, which would keep them for long."""
        for step in self.steps:
            step.children.clear()

    def makers(self, value: object) -> list[Operation]:
        """Return the steps that gave some tensors their present values."""
        found: list[Operation | None] = []
        for tensor in tensors_in(value):
            if not isinstance(tensor, StandIn):
                found += self._makers.get(id(tensor)), self._writers.get(storage_of(tensor))
        return list(dict.fromkeys(filter(None, found)))

    def learnt(self, value: object) -> frozenset[int]:
        """Return the parameters that some constants were made from."""
        own = (self._vectors[id(t)] for t in tensors_in(value) if id(t) in self._vectors)
        weights = (t.slots for t in tensors_in(value) if isinstance(t, StandIn))
        return frozenset(own).union(*weights, *(step.learnt for step in self.makers(value)))

    def stand_in_for(self, like: Tensor) -> Tensor:
        """Make up what a module that could not be run would have made of its input."""
        with torch._C._DisableTorchDispatch():
            made = self._noise(like.shape)
        self._record(Operation(len(self.steps), "skipped", "mixing", [made], self.makers(like)))
        return made

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name, writes, is_composite = _describe(func)
        if is_composite:  # These arrive whole under inference_mode.
            with self:
                return func.decompose(*args, **kwargs or {})
        if kwargs and isinstance(out := kwargs.get("out"), Tensor) and func.namespace == "aten":
            with self:
                made = func.overloadpacket(*args, **{k: v for k, v in kwargs.items() if k != "out"})
                return (out if out.shape == made.shape else out.resize_(made.shape)).copy_(made)
        if self.effort > 1:
            raise TooLongError
        args, kwargs = mapped(_here, args), _on_cpu_in_full(mapped(_here, kwargs or {}))
        tensors = list(tensors_in((*args, kwargs)))
        weights, parents = [t for t in tensors if isinstance(t, StandIn)], self.makers(tensors)
        step = Operation(len(self.steps), name, "plain", [], parents, func, args, kwargs)
        if writes and args and not self.makers(args[0]):
            return args[0]  # A cache or a counter from before the run, which is not ours to change.
        result = self._with_weights(step, weights) if weights else self._run(step)
        if step.outputs:
            self._record(step, writes=writes)
        return result

    def _run(self, step: Operation) -> Any:
        if step.name == "bernoulli":  # Dropout that ignores the mode.
            step.func, step.args, step.kwargs = torch.ops.aten.fill_.Scalar, (step.args[0], 1), {}
        if _is_too_large(step):
            raise RuntimeError("it makes tensors too large to try")
        result = step.func(*step.args, **step.kwargs)
        step.outputs = list(tensors_in(result))
        mixes = step.name in _PRODUCTS or "attention" in step.name
        if step.name in ("max", "min") and len(step.outputs) == 1:
            step.kind = "plain" if len(step.args) > 1 else "statistic"
        elif not _is_depthwise(step):
            step.kind = "mixing" if mixes else _KIND_OF.get(step.name, "plain")
        if step.kind == "constant":
            step.parents = []
        elif all(parent.kind == "constant" for parent in step.parents):
            step.kind, step.learnt = "constant", self.learnt((step.args, step.kwargs))
        return result

    def _with_weights(self, step: Operation, weights: list[StandIn]) -> Any:
        slots = frozenset().union(*(weight.slots for weight in weights))
        active = any(parent.kind != "constant" for parent in step.parents)
        if step.name in _COPIES:
            twin, packs = weights[0].twin, step.kwargs.get("memory_format")
            return StandIn(torch.empty(twin.shape, device="meta") if packs else twin, slots)
        if active and (answer := self._projected(step)) is not None:
            return answer
        if not active and (factors := _factors(step)) and not self.learnt(factors[0]):
            operand, axis, weight, d_in, d_out, *_ = factors
            self.untraced.append(Matmul(weight.slots, d_in, d_out, operand, axis, frozenset(), []))
        if step.name == "convolution" and not _is_depthwise(step):
            self.used |= slots
            step.kind, step.outputs = "mixing", [self._noise(_convolved_shape(step))]
            return step.outputs[0]
        if step.name in _LOOKUPS or "embedding" in step.name:
            before = reach(step.parents, "parents", lambda s: s.kind == "plain")
            self.searched |= slots if any(s.name == "topk" for s in before) else set()
        picks = step.name in _LOOKUPS and weights[0].ndim > 2
        if step.name == "embedding":
            self.used |= slots
            shape = (*step.args[1].shape, weights[0].shape[1])
            step.kind, step.parents, step.outputs = "input", [], [self._noise(shape)]
            return step.outputs[0]
        if (picks or not active) and step.name != "convolution":
            shapes = step.func(*mapped(_on_meta, step.args), **mapped(_on_meta, step.kwargs))
            return mapped(lambda twin: StandIn(twin, slots), shapes)
        if sum(weight.numel() for weight in weights) > _MOST_VALUES:
            raise TooLongError
        self.used |= slots if step.func.namespace == "aten" else set()
        step.args, step.kwargs = mapped(lambda t: self._filled(t, step), (step.args, step.kwargs))
        step.parents = self.makers((step.args, step.kwargs))
        result = self._run(step)
        if step.name in _LOOKUPS and len(weights[0]) <= _MOST_EXPERTS:  # Each expert's bias.
            step.kind, step.learnt = "constant", slots
        return result

    def _filled(self, tensor: Tensor, user: Operation) -> Tensor:
        """Give values to a weight that is used elementwise. A kernel passes its input on."""
        if not isinstance(tensor, StandIn):
            return tensor
        values = on_cpu(tensor.twin)
        if user.name == "convolution":
            taps = values.zero_().flatten(2)
            taps[..., taps.shape[2] // 2] = 1
        self._record(
            Operation(len(self.steps), "weight", "constant", [values], learnt=tensor.slots)
        )
        user.number = len(self.steps)
        return values

    def _projected(self, step: Operation) -> Tensor | None:
        if (factors := _factors(step)) is None:
            return None
        operand, axis, weight, d_in, d_out, shape, bias = factors
        if operand.shape[axis] != d_in:
            raise MisfitError(f"a matrix for {d_in} features was given {operand.shape[axis]}")
        step.projection = Matmul(
            weight.slots, d_in, d_out, operand, axis, self.learnt(bias), self.makers(operand)
        )
        step.projection.start = int(weight.twin.storage_offset())
        self.used |= bias.slots if isinstance(bias, StandIn) else set()
        step.kind, step.outputs = "projection", [self._noise(shape)]
        return step.outputs[0]

    def _noise(self, shape: Iterable[int]) -> Tensor:
        if prod(shape := tuple(shape)) > _MOST_VALUES:
            raise TooLongError
        return torch.rand(shape, generator=self._random).sub_(0.5).mul_(2)

    def _record(self, step: Operation, *, writes: bool = False) -> None:
        self.steps.append(step)
        for parent in step.parents:
            parent.children.append(step)
        for tensor in step.outputs:
            if writes:
                self._writers[storage_of(tensor)] = step
            elif self._makers.setdefault(id(tensor), step) is step:
                self._values += 0 if step.func and step.func.is_view else tensor.numel()


@cache
def _describe(func: Any) -> tuple[str, bool, bool]:
    """Return an operator's name, whether it writes in place, and whether others make it up."""
    name = func.overloadpacket.__name__
    is_composite = torch._C._dispatch_has_kernel(
        func.name()
    ) and torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), _COMPOSITE)
    return name.removesuffix("_"), name.endswith("_") and not name.endswith("__"), is_composite


def storage_of(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata) if tensor.layout == torch.strided else id(tensor)


def _here(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_cpu else on_cpu(tensor)


def _on_meta(tensor: Tensor) -> Tensor:
    return tensor.twin if isinstance(tensor, StandIn) else tensor.to("meta")


def _on_cpu_in_full(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Half precision would blur the two GELUs."""
    if kwargs.get("device"):
        kwargs["device"] = CPU
    if kwargs.get("dtype") in (torch.bfloat16, torch.float16):
        kwargs["dtype"] = torch.float32
    return kwargs


def _is_too_large(step: Operation) -> bool:
    """A chunked scan, or a lookup by made-up indices, turns small tensors into gigabytes."""
    if step.name not in ("mul", "add", "constant_pad_nd", "mm", "bmm", *_LOOKUPS):
        return False
    first, *others = tensors = list(tensors_in(step.args))
    if step.name == "constant_pad_nd":
        return first.ndim > 3 and first.numel() * max(step.args[1]) > 5 * _MOST_AT_ONCE
    if step.name in _LOOKUPS:
        picked = others[0].numel() * prod(first.shape[len(others) :])
        return others[0].dtype != torch.bool and picked > max(first.numel(), 8 * _MOST_AT_ONCE)
    if step.name in ("mm", "bmm"):
        return prod(first.shape[:-1]) * others[0].shape[-1] > 8 * _MOST_AT_ONCE
    size = prod(map(max, zip_longest(*(reversed(t.shape) for t in tensors), fillvalue=1)))
    return size > _MOST_AT_ONCE and all(size > tensor.numel() for tensor in tensors)


def _is_depthwise(step: Operation) -> bool:
    return step.name == "convolution" and 1 < step.args[8] == step.args[1].shape[0]


def _convolved_shape(step: Operation) -> tuple[int, ...]:
    """The meta device checks no channels, and a wrong guess at an input would run on."""
    x, kernel, _, *settings = step.args
    if x.shape[1] != (kernel.shape[0] if settings[3] else kernel.shape[1] * settings[5]):
        raise MisfitError(f"a convolution was given {x.shape[1]} channels")
    return tuple(step.func(_on_meta(x), _on_meta(kernel), None, *settings).shape)


def _factors(
    step: Operation,
) -> tuple[Tensor, int, StandIn, int, int, tuple[int, ...], object] | None:
    """Return a projection's operand, axis, weight, d_in, d_out, result shape and bias."""
    if step.name == "convolution":
        x, kernel, bias = step.args[:3]
        if not isinstance(kernel, StandIn) or prod(kernel.shape[2:]) * step.args[8] > 1:
            return None
        return x, 1, kernel, kernel.shape[1], kernel.shape[0], _convolved_shape(step), bias
    # A library's own product, such as a grouped one, is known by its shapes.
    at = _PRODUCTS.get(step.name, None if step.func.namespace == "aten" else 0)
    if at is None or len(step.args) < at + 2:
        return None
    left, right = step.args[at : at + 2]
    bias = step.args[0] if at else None
    if not (isinstance(left, Tensor) and isinstance(right, Tensor)):
        return None
    if isinstance(right, StandIn) and not isinstance(left, StandIn) and right.ndim > 1:
        d_in, d_out = right.shape[-2:]
        return left, -1, right, d_in, d_out, (*left.shape[:-1], d_out), bias
    if isinstance(left, StandIn) and not isinstance(right, StandIn) and step.name in _PRODUCTS:
        d_out, d_in = left.shape[-2:]
        shape = (*left.shape[:-1], *right.shape[1:][-1:])
        return right, max(right.ndim - 2, 0), left, d_in, d_out, shape, bias
    return None
