"""A section that names a known `model_type`, inside a config of unknown make."""

from collections.abc import Mapping

from msgspec import structs

from glucli.configs.inhouse.facts import TowerFacts
from glucli.configs.keys import Keys
from glucli.ffn.model import Stack
from glucli.reading.reading import Reading


def read_nested(tower: TowerFacts, aliases: Mapping[str, str]) -> Reading | None:
    """Read it as its family does, unless it is sized by keys that the family lacks."""
    document, path = tower.keys.document, tower.entries["d_model"].path[:-1]
    if not path or path != tower.path or "model_type" not in Keys(document, path):
        return None
    from glucli.configs.transformers.read import read_transformers

    reading = read_transformers(document, aliases, path)
    if not (reading and reading.model and reading.model.params):
        return None
    evidence = [block.evidence for _, block in reading.model.blocks()]
    if any(each["d_model"].defaulted for each in evidence):
        return None
    is_sized = any(fact in tower.entries for fact in ("d_ff", "ratio"))
    return None if is_sized and all(each["d_ff"].defaulted for each in evidence) else reading


def named_like(stack: Stack, reading: Reading) -> list[Stack]:
    """Return a nested reading's stacks, under the name and kind that its section suggests."""
    stacks = reading.model.stacks if reading.model else ()
    alone = sum(each.kind != "mtp" for each in stacks) == 1

    def renamed(each: Stack) -> Stack:
        name = stack.name if alone else f"{stack.name}.{each.name}"
        kind = stack.kind if each.kind == "text" else each.kind
        return structs.replace(each, name=name, kind=kind)

    return [each if each.kind == "mtp" else renamed(each) for each in stacks]
