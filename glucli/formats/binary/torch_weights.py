"""Which of the tensors in a saved object are the model's, and what they are called."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

from glucli.formats.binary.inert_pickle import Call, Name
from glucli.limits import MAX_NESTING, MAX_PICKLED_TENSORS
from glucli.wording import listed

# Where trainers keep the weights, with averaged copies last.
_WRAPPERS = (
    *("model", "state_dict", "model_state_dict", "model_state", "module", "net", "network"),
    *("app", "weights", "params", "state", "teacher", "student"),
    *("ema", "model_ema", "state_dict_ema", "ema_state_dict"),
)
_TRAINING_STATE = re.compile(r"(\w*_)?(optim|optimizers?|rng|scheduler|scaler)(_\w*)?")
# How a whole pickled nn.Module files its contents; its state dict has no such levels.
_MODULE_LEVELS = ("_modules", "_parameters", "_buffers")
_LONGEST_NAME = 1000

T = TypeVar("T")
_Path = tuple[str, ...]


def model_tensors(saved: object) -> tuple[dict[str, Call], tuple[str, ...]]:
    """Return the calls that rebuild the weights, by name, and a note on any tensors left out."""
    found = list(islice(_tensors_in(saved, (), set()), MAX_PICKLED_TENSORS + 1))
    if len(found) > MAX_PICKLED_TENSORS:
        raise ValueError(f"it names more than the limit of {MAX_PICKLED_TENSORS:,} tensors")
    return model_part(found)


def is_training_state(keys: Iterable[str]) -> bool:
    return any(_TRAINING_STATE.fullmatch(key[:64]) for key in keys)


def model_part(found: list[tuple[_Path, T]]) -> tuple[dict[str, T], tuple[str, ...]]:
    """Name the tensors under the key where the trainer keeps its model, and note any others."""
    depth, left_out = 0, set()
    while True:
        keys = {path[depth] for path, _ in found if len(path) > depth + 1}
        wrapper = next((key for key in _WRAPPERS if key in keys), None)
        if wrapper is None:
            break
        left_out |= {path[depth] for path, _ in found} - {wrapper}
        found = [
            (path, call) for path, call in found if path[depth] == wrapper and path[depth + 1 :]
        ]
        depth += 1
    tensors = {_name(path[depth:]): call for path, call in found}
    if not left_out:
        return tensors, ()
    inside = ".".join(found[0][0][:depth])
    return tensors, (f"read the weights under {inside}, and not {listed(sorted(left_out))}",)


def _name(path: _Path) -> str:
    if sum(map(len, path)) > _LONGEST_NAME:
        raise ValueError(f"a tensor's name is longer than {_LONGEST_NAME:,} characters")
    return ".".join(key for key in path if key not in _MODULE_LEVELS)


def _tensors_in(node: object, path: _Path, seen: set[int]) -> Iterator[tuple[_Path, Call]]:
    match node:
        case Call(Name("torch._utils" | "torch._tensor", name)) if name.startswith("_rebuild"):
            yield path, node
        # Each container is entered once, whether it is shared or holds itself.
        case _ if id(node) not in seen:
            seen.add(id(node))
            if len(path) > MAX_NESTING:
                raise ValueError(f"it is nested more than {MAX_NESTING} deep")
            for key, child in _children(node, seen):
                if isinstance(child, (Call, dict, list, tuple)):
                    yield from _tensors_in(child, (*path, key), seen)


def _children(node: object, seen: set[int]) -> Iterable[tuple[str, object]]:
    match node:
        case {"param_groups": _}:  # An optimizer, whatever it is called.
            return ()
        case dict():
            return [pair for pair in node.items() if not is_training_state(pair[:1])]
        case list() | tuple():
            return ((str(index), child) for index, child in enumerate(node))
        case Call(_, _, items) if items:
            return _children(items, seen)
        case Call(Name("collections", "OrderedDict"), (list() as pairs,)) if id(pairs) not in seen:
            seen.add(id(pairs))  # Python 2 passed the items to the constructor.
            return [(pair[0], pair[1]) for pair in pairs if _is_item(pair)]
        case Call(_, _, _, dict() as attributes) if id(attributes) not in seen:
            seen.add(id(attributes))
            return _children(attributes, seen)
    return ()


def _is_item(pair: object) -> bool:
    return isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str)
