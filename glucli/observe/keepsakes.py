"""Put back what a live module's forward pass changes in the objects that it holds."""

import sys
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from torch import nn

from glucli.observe.origins import is_installed

_DEEPEST = 4
_LONGEST = 10_000
_TORCHS = frozenset(vars(nn.Module()))


@contextmanager
def restoring(root: nn.Module) -> Iterator[None]:
    """Cover caches, histories and generators. A library's objects may have threads of their own."""
    seen: set[int] = set()
    level = [v for m in root.modules() for name, v in vars(m).items() if name not in _TORCHS]
    with ExitStack() as stack:
        for _ in range(_DEEPEST):
            fresh = {id(value): value for value in level if id(value) not in seen}
            seen |= fresh.keys()
            level = [inner for value in fresh.values() for inner in _kept(value, stack)]
        yield


def _kept(value: Any, stack: ExitStack) -> list[object]:
    """Arrange for one object to be put back, and return those that it holds."""
    if isinstance(value, torch.Generator):
        stack.callback(value.set_state, value.get_state())
    elif isinstance(value, dict | list | set | deque) and len(value) <= _LONGEST:
        is_dict = isinstance(value, dict)
        stack.callback(_refill, value, dict(value) if is_dict else list(value))
        return list(value.values() if isinstance(value, dict) else value)
    elif not isinstance(value, nn.Module | type) and _is_plain(type(value).__module__):
        return [getattr(value, "__dict__", None)]
    return []


@cache
def _is_plain(module: str) -> bool:
    """It defines SimpleNamespace, or is the user's own. A notebook has no file."""
    file = getattr(sys.modules.get(module), "__file__", None)
    return module in ("types", "__main__") or bool(file and not is_installed(file))


def _refill(container: Any, before: Any) -> None:
    def ids(items: Any) -> list[int]:
        return [*map(id, items), *map(id, items.values() if isinstance(items, dict) else ())]

    if ids(container) != ids(before):
        container.clear()
        (container.update if isinstance(container, dict | set) else container.extend)(before)
