"""The ways to a module, each of which ends in a Reading and notes on it."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace
from torch import nn

from glucli.formats.text.document import Document
from glucli.observe.building import as_module, blamed_on, evaluate, in_project, quietly
from glucli.observe.keys import Rebuild, with_keys
from glucli.observe.operators import forgetting_operators
from glucli.observe.origins import Origins
from glucli.observe.read import read_module
from glucli.observe.standins import HOOKS
from glucli.reading.reading import Reading

Watched = tuple[Reading, list[str]]


def from_module(module: nn.Module, name: str) -> Watched:
    """Its hooks are kept out of it, as they would record made-up values."""
    origins = Origins(os.getcwd())
    reading, notes = read_module(module, origins.locate, hooks=False)
    if any(vars(inner)[kind] for inner in module.modules() for kind in HOOKS):
        notes.append("Its forward hooks were not run.")
    return replace(reading, document=origins.document(name)), notes


def from_code(
    place: str, expression: str, config: Document | None, *, root: str, verbose: bool
) -> Watched:
    """Evaluate an expression in a file or a module. With a config, call it with that path."""
    name, root = f"{place}:{expression}", os.path.abspath(root)
    beside = os.path.dirname(os.path.abspath(os.path.join(root, place)))
    folders = tuple(os.path.join(folder, "") for folder in (os.getcwd(), root, beside))
    origins = Origins(root, folders)
    with (
        _running(name, origins, verbose=verbose),
        in_project(root, folders),
        forgetting_operators(origins.is_own),
    ):
        with origins.recording():
            module = as_module(evaluate(place, expression, config.file if config else None))
        reading, notes = read_module(module, origins.locate, hooks=True)
    if config is None:
        return replace(reading, document=origins.document(name)), notes
    document = replace(config, locate=lambda key: origins.span(key) or config.locate(key))
    return _keyed(reading, document, None), notes


def from_config(config: Document, is_known: Callable[[Reading], bool], *, verbose: bool) -> Watched:
    """Build it with its library. The keys of a reading that `is_known` are not searched for."""
    from glucli.observe.libraries import build_config

    with _running(config.file, Origins(os.getcwd(), ()), verbose=verbose):
        reading, notes = read_module(build_config(config.data), lambda *_: None, hooks=True)
        return _keyed(reading, config, build_config) if not is_known(reading) else reading, notes


def _keyed(reading: Reading, config: Document, rebuild: Rebuild | None) -> Reading:
    model = reading.model and with_keys(reading.model, config.data, rebuild)
    return replace(reading, model=model, document=config)


@contextmanager
def _running(name: str, origins: Origins, *, verbose: bool) -> Iterator[None]:
    with quietly(verbose=verbose), blamed_on(name, origins, verbose=verbose):
        yield
