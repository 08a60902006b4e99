"""Call a module without knowing what it takes, by trying the usual inputs."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import torch
from msgspec import Struct
from torch import Tensor, nn

from glucli.observe.standins import StandIn
from glucli.observe.tape import MisfitError, Operation, Tape, TooLongError, tensors_in
from glucli.observe.tree import Node, Tree

TOKENS = 5
"""Seldom the number of anything else, such as experts."""


class Attempt(Struct):
    tape: Tape
    results: list[Operation] = []
    """The steps that made what the module returned."""
    error: str | None = None
    skipped: str | None = None
    """Why a module inside it failed, and had its result made up."""
    is_misfit: bool = False
    """Some weight was given another width than it takes."""

    @property
    def failure(self) -> str | None:
        return self.skipped or self.error


class Blank:
    """An argument that goes with anything and changes nothing, as for rotary tables or a mask."""

    def _itself(self, *_: object, **__: object) -> "Blank":
        return self

    def _other(self, other: object) -> object:
        return other if isinstance(other, Tensor) else self

    __call__ = __getitem__ = __neg__ = __invert__ = _itself
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _other

    def __getattr__(self, name: str) -> "Blank":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __iter__(self) -> Iterator["Blank"]:
        return iter((self, self))

    def chunk(self, chunks: int, *_: object, **__: object) -> tuple["Blank", ...]:
        return (self,) * chunks

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        blanks = {name: None for name, value in (kwargs or {}).items() if isinstance(value, Blank)}
        if blanks and not any(isinstance(arg, Blank) for arg in args):
            return func(*args, **kwargs | blanks)
        is_sum = getattr(func, "__name__", "").startswith(("add", "mul", "cat"))
        first = next(tensors_in(args if is_sum else args[:1]), None)
        return cls() if first is None or isinstance(first, StandIn) else first


def attempts(tree: Tree, node: Node, vectors: dict[int, int]) -> Iterator[Attempt]:
    """Run a borrowed module on one input after another. The caller stops when it has enough."""
    parameters, effort, width = _parameters(node.module), 0.0, None
    for x, features in _inputs(tree, node):
        if width not in (None, features):
            continue
        fits = False
        for attempt in _attempts_on(x, node, vectors, parameters):
            yield attempt
            fits |= not attempt.failure
            entered = any(step.projection for step in attempt.tape.steps)
            width = features if entered and not attempt.is_misfit else width
            effort += attempt.tape.effort
            attempt.tape.erase()
            if effort > 1:
                return
            if attempt.is_misfit and not entered:
                break
        if fits:
            return


def _attempts_on(
    x: Tensor, node: Node, vectors: dict[int, int], parameters: list[inspect.Parameter]
) -> Iterator[Attempt]:
    required = [p for p in parameters[1:] if p.default is p.empty]
    fillings = [
        {p: _argument(p, x, filler) for p, filler in zip(required, fillers, strict=True)}
        for fillers in _fillings(len(required))
    ]
    # Rotary tables often default to None, and are needed all the same.
    if pairs := [p for p in parameters if p.default is None and "tuple[" in str(p).lower()]:
        fillings.insert(0, fillings[0] | {p: Blank() for p in pairs})
    for arguments in fillings:
        for results in (1, 2, 3):
            yield (attempt := _attempt(node, vectors, x.clone(), arguments, results))
            if not (attempt.skipped and attempt.error):
                break


def _attempt(
    node: Node,
    vectors: dict[int, int],
    x: Tensor,
    arguments: dict[inspect.Parameter, object],
    results: int,
) -> Attempt:
    attempt = Attempt(Tape(vectors, [x, *tensors_in(list(arguments.values()))]))
    args = [v for p, v in arguments.items() if p.default is p.empty and p.kind != p.KEYWORD_ONLY]
    kwargs = {p.name: v for p, v in list(arguments.items())[len(args) :]}
    parts = [vars(child.module) for child in _parts(node)]
    for child, attributes in zip(_parts(node), parts, strict=True):
        call = partial(nn.Module._call_impl, child.module)
        attributes["_call_impl"] = partial(_forgiving, call, attempt, results)
    try:
        with attempt.tape:
            result = node.module(x, *args, **kwargs)
        attempt.results = attempt.tape.makers([result, getattr(result, "__dict__", None)])
    except TooLongError:
        attempt.error = "it is too large to run whole"
    except (Exception, SystemExit) as error:
        attempt.error = describe_error(error)
        attempt.is_misfit |= isinstance(error, MisfitError)
    finally:
        for attributes in parts:
            attributes.pop("_call_impl", None)
    return attempt


def describe_error(error: BaseException) -> str:
    words = " ".join(str(error).split())
    return f"{type(error).__name__}: {words[:200]}".removesuffix(": ")


def _parts(node: Node) -> Iterator[Node]:
    """Yield the modules that this one calls, and can go on without."""
    for child in node.children:
        if not can_be_called(child.module):
            yield from _parts(child)
        elif child.matrices > 1:
            yield child


def _forgiving(
    call: Callable[..., object], attempt: Attempt, results: int, /, *args: object, **kwargs: object
) -> object:
    """Go past attention that lacks its tables, since the FFN comes after it."""
    try:
        return call(*args, **kwargs)
    except Exception as error:
        given = [t for t in tensors_in((args, kwargs)) if t.is_floating_point()]
        if not given:
            raise
        attempt.skipped = attempt.skipped or describe_error(error)
        attempt.is_misfit |= isinstance(error, MisfitError)
        made = [attempt.tape.stand_in_for(given[min(i, len(given) - 1)]) for i in range(results)]
        return tuple(made) if results > 1 else made[0]


def can_be_called(module: nn.Module) -> bool:
    return inspect.getattr_static(module, "forward") is not nn.Module.forward


def _parameters(module: nn.Module) -> list[inspect.Parameter]:
    try:
        parameters = inspect.signature(module.forward).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def _inputs(tree: Tree, node: Node) -> Iterator[tuple[Tensor, int | None]]:
    """Yield inputs with their widths. Token ids have none."""
    slots = [tree.slots[number] for number in node.slots]
    if any(isinstance(slot.node.module, nn.Embedding) for slot in slots[:3]):
        yield torch.arange(TOKENS)[None] % 2, None
    widths: list[int] = []
    images = False
    for slot in (slot for slot in slots if slot.is_matrix):
        if isinstance(slot.node.module, nn.modules.conv._ConvNd):
            widths.append(slot.node.module.in_channels)
            images = True
        else:
            is_linear = isinstance(slot.node.module, nn.Linear)
            widths += slot.shape[-1:] if is_linear else sorted(slot.shape[-2:])
    # The stream's width is the one that most matrices have on some side.
    sides = Counter(size for slot in slots if slot.is_matrix for size in set(slot.shape))
    likely = list(dict.fromkeys([*sorted(widths, key=lambda w: -sides[w])[:1], *widths]))[:4]
    shapes: Sequence[tuple[int, ...]] = [(1, TOKENS, -1), (TOKENS, -1), (1, 4, 4, -1)]
    if images:
        shapes = [(1, TOKENS, -1), (1, -1, 4, 4), (1, -1, TOKENS), (1, -1, 2, 4, 4), (1, 4, 4, -1)]
    for shape in shapes:
        for width in likely:
            yield torch.randn([width if size < 0 else size for size in shape]), width


Filler = Callable[[Tensor], object]
_FILLERS: tuple[Filler, ...] = (
    lambda x: Blank(),
    lambda x: None,
    lambda x: torch.randn(x.shape),
    lambda x: torch.randn(1, x.shape[-1]),
    lambda x: 1,
    lambda x: (1, TOKENS),  # A picture's height and width.
)


def _fillings(count: int) -> list[tuple[Filler, ...]]:
    """Fill all other arguments alike, then with a second stream and a condition among them."""
    blank, _, stream, condition, *_ = _FILLERS
    mixed = product((stream, condition, blank), repeat=min(count, 2))
    fillings = [(f,) * count for f in _FILLERS] + [(*m, *(blank,) * (count - 2)) for m in mixed]
    return list(dict.fromkeys(fillings))


def _argument(parameter: inspect.Parameter, x: Tensor, filler: Filler) -> object:
    hint = getattr(parameter.annotation, "__name__", parameter.annotation)
    plain = {"bool": False, "int": 1, "float": 1.0}
    return plain[hint] if isinstance(hint, str) and hint in plain else filler(x)
