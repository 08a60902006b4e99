"""Read a transformers config whose `model_type` glu knows."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from glucli.ffn.model import Model, Stack
from glucli.formats.document import Document
from glucli.identify.families.registry import family_named
from glucli.identify.families.stacks import Tower, towers_of
from glucli.identify.keys import Keys
from glucli.identify.reading import Reading


def read_transformers(document: Document, aliases: Mapping[str, str] = {}) -> Reading | None:
    """Return None without a known `model_type`. `aliases` map a user's own types to known ones."""
    written = document.data.get("model_type")
    if not isinstance(written, str):
        return None
    model_type = aliases.get(written, written)
    family = family_named(model_type)
    if family is None:
        return None
    keys = Keys(document, strict=True)
    towers = towers_of(model_type, family, keys, aliases)
    main = next((tower for tower in towers if tower.stacks), towers[0])
    return Reading(
        Model(tuple(_stacks(towers))),
        "transformers",
        main.model_type,
        document,
        doubts=tuple(doubt for tower in towers for doubt in tower.doubts),
        remarks=tuple(keys.remarks),
    )


def _stacks(towers: Sequence[Tower]) -> Iterator[Stack]:
    """Yield the stacks under distinct names, with prediction layers last."""
    seen: Counter[str] = Counter()
    stacks = (stack for tower in towers for stack in tower.stacks)
    for stack in sorted(stacks, key=lambda stack: stack.kind == "mtp"):
        seen[stack.name] += 1
        suffix = seen[stack.name] if seen[stack.name] > 1 else ""
        yield Stack(f"{stack.name}{suffix}", stack.kind, stack.blocks)
