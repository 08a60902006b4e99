"""What each FFN of a running model is given, and a sample of what it returns."""

from contextlib import ExitStack
from functools import partial
from itertools import takewhile
from typing import Any

import torch
from msgspec import Struct
from torch import Tensor

from glucli.progress import Progress
from glucli.reading.stored import Projection, StoredUnit
from glucli.results.places import Place, grouped
from glucli.rules.subject import Subject
from glucli.runtime.probe.loading import Loaded
from glucli.runtime.probe.run import Windows, feed, live_units
from glucli.runtime.probe.watching import Product, Watcher

_SAMPLE = 64


class Recording(Struct):
    inputs: list[Tensor] = []
    """[tokens, d_model] for each call, on the host."""
    samples: dict[int, Tensor] = {}
    """For the first few of those tokens, the outputs of the parts that add up to the FFN's."""

    def take(self, x: Tensor) -> None:
        self.inputs.append(x.flatten(end_dim=-2).to("cpu", copy=True))

    def give(self, y: Tensor, part: int = 0) -> None:
        if part not in self.samples:
            self.samples[part] = y.flatten(end_dim=-2)[:_SAMPLE].to("cpu", copy=True)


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
    """A lone unit may be no module, so its products are watched. A mixture is hooked."""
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
            for part, name in enumerate(_modules(units) if place.role == "routed" else ()):
                hear = partial(_hear, recordings[place], part)
                module = loaded.model.get_submodule(name)
                hooks.enter_context(module.register_forward_hook(hear, with_kwargs=True))
        for number, ids in enumerate(windows.ids):
            progress("Running the reference", number, len(windows.ids))
            feed(subject.name, loaded.model, ids, watcher)
    return recordings


def _modules(units: list[StoredUnit]) -> list[str]:
    """Name a mixture's module, and then any shared expert's that lies beside it, as in Granite."""
    routed = [unit for unit in units if unit.role == "routed"]
    routers = (unit.router.logits for unit in routed[:1] if unit.router)
    main = _holder([*routers, routed[0].up, routed[-1].down])
    beside = (unit for unit in units if not unit.up.weight.startswith(main))
    return [main, *(_holder([unit.up, unit.down]) for unit in beside)]


def _holder(projections: list[Projection]) -> str:
    levels = zip(*(each.weight.split(".") for each in projections), strict=False)
    return ".".join(level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels))


def _hear(recording: Recording, part: int, _: Any, args: Any, kwargs: Any, result: Any) -> None:
    x, y = (*args, *kwargs.values())[0], result[0] if isinstance(result, tuple) else result
    if torch.is_tensor(x) and torch.is_tensor(y):
        recording.give(y, part)
        if part == 0:
            recording.take(x)
