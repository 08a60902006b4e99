"""What each FFN of a running model is given, and a sample of what it returns."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import takewhile
from typing import Any

import torch
from msgspec import Struct
from torch import Tensor

from glucli.progress import Progress
from glucli.reading.stored import StoredUnit
from glucli.results.places import Place, grouped
from glucli.rules.subject import Subject
from glucli.runtime.probe.loading import Loaded
from glucli.runtime.probe.run import Windows, feed, live_units
from glucli.runtime.probe.watching import Product, Watcher

_SAMPLE = 64


class Recording(Struct):
    inputs: list[Tensor] = []
    """[tokens, d_model] for each call, on the host."""
    sample: Tensor | None = None
    """The model's own outputs for the first few of those tokens."""

    def take(self, x: Tensor) -> None:
        self.inputs.append(x.flatten(end_dim=-2).to("cpu", copy=True))

    def give(self, y: Tensor) -> None:
        if self.sample is None:
            self.sample = y.flatten(end_dim=-2)[:_SAMPLE].to("cpu", copy=True)


def by_ffn(units: list[StoredUnit]) -> dict[Place, list[StoredUnit]]:
    """Group units by the FFN that they are part of. A layer's experts make one, shared or not."""
    mixed = {(unit.stack, unit.layer) for unit in units if unit.role == "routed"}

    def ffn(unit: StoredUnit) -> Place:
        joins = unit.role != "dense" and (unit.stack, unit.layer) in mixed
        return Place(unit.stack, unit.layer, "routed") if joins else Place.of(unit)

    return grouped(units, ffn)


def record(
    subject: Subject, loaded: Loaded, windows: Windows, progress: Progress
) -> dict[Place, Recording]:
    """A lone unit may be no module, so its products are watched. A mixture is always one."""
    tensors = dict(loaded.model.named_parameters())
    ffns = by_ffn(live_units(subject, tensors))
    recordings = {place: Recording() for place in ffns}

    def see(product: Product) -> None:
        if product.matrix == "up":
            recordings[Place.of(product.unit)].take(product.inputs)
        elif product.matrix == "down":
            recordings[Place.of(product.unit)].give(product.outputs)

    watcher = Watcher((own[0] for at, own in ffns.items() if at.role != "routed"), tensors, see)
    with ExitStack() as hooks:
        for place, units in ffns.items():
            if place.role == "routed":
                hooks.enter_context(_hooked(loaded.model, units, recordings[place]))
        for number, ids in enumerate(windows.ids):
            progress("Running the reference", number, len(windows.ids))
            feed(subject.name, loaded.model, ids, watcher)
    return recordings


@contextmanager
def _hooked(model: Any, units: list[StoredUnit], recording: Recording) -> Iterator[None]:
    """Hook the smallest module that holds the router and all the experts."""
    names = [unit.router.logits.weight for unit in units if unit.router]
    names += [each.weight for unit in units for each in (unit.up, unit.down)]
    levels = zip(*(name.split(".") for name in names), strict=False)
    shared = takewhile(lambda level: len(set(level)) == 1, levels)
    module = model.get_submodule(".".join(level[0] for level in shared))
    with module.register_forward_hook(partial(_hear, recording), with_kwargs=True):
        yield


def _hear(recording: Recording, _: Any, args: Any, kwargs: Any, result: Any) -> None:
    x, y = (*args, *kwargs.values())[0], result[0] if isinstance(result, tuple) else result
    if torch.is_tensor(x) and torch.is_tensor(y):
        recording.take(x)
        recording.give(y)
