"""Gather layers into towers, and pair each tower with the stack that the config declares."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from msgspec import Struct, structs

from glucli.checkpoints.banks import Bank
from glucli.checkpoints.gguf import Metadata
from glucli.checkpoints.namings import unnested
from glucli.checkpoints.search import LayerModules
from glucli.ffn import words
from glucli.ffn.model import Block, Stack, StackKind
from glucli.ffn.words import mentions
from glucli.wording import numbered

Census = Counter[tuple[object, ...]]
_KIND_ORDER: tuple[StackKind, ...] = ("text", "vision", "audio", "other", "mtp")

# Points for pairing a tower with a declared stack. A pair that ends below 0 is never made.
_SAME_UNITS = 10
"""All the sizes and counts agree, which outweighs names that disagree."""
_SIDE = 5
"""Won or lost on encoder and decoder, which tell apart two stacks of the same sizes."""
_CLUE = 2
"""One size in common, or a word of the name. The kind wins or loses as much."""
_TIE_BREAK = 1
"""As many units in all, or the guess that a tower with a plain name is the text's."""


class LayerGroup(Struct, frozen=True):
    """Layers of a tower that store the same, and for which the config declares the same."""

    heads: Mapping[int, str]
    contents: LayerModules
    banks: Sequence[Bank]
    declared: tuple[Block, ...] = ()


class Tower(Struct, dict=True):
    prefix: str
    kind: StackKind
    runs: Sequence[LayerGroup]
    renumbered: bool = False
    """Its layers are counted through its stages, so the numbers are not those in the names."""
    name: str = ""
    declared: Stack | None = None

    @cached_property
    def layers(self) -> set[int]:
        return {layer for run in self.runs for layer in run.heads}

    @cached_property
    def extent(self) -> str:
        found = f"{numbered('layer', self.layers)} of {self.prefix}"
        return found if self.prefix else "no numbered layers"

    @property
    def ffn_layers(self) -> set[int]:
        return {layer for run in self.runs if run.banks for layer in run.heads}

    @cached_property
    def fullest(self) -> dict[str, Bank]:
        """For each module's name, the sound bank with most modules that has it."""
        sound = [bank for run in self.runs for bank in run.banks if not bank.flaw]
        sound.sort(key=lambda bank: len(bank.modules))
        return {module.name: bank for bank in sound for module in bank.modules.values()}

    @property
    def side(self) -> str | None:
        return side_of(self.prefix)

    @cached_property
    def census(self) -> Census:
        census: Census = Counter()
        for run in self.runs:
            for bank in run.banks:
                unit = bank.unit
                census[unit.gated, unit.d_model, unit.d_ff] += bank.count * len(run.heads)
        return census


def census_of(blocks: Iterable[Block]) -> Census:
    """Count units by structure and size, as `Tower.census` does."""
    census: Census = Counter()
    for block in blocks:
        census[block.unit.gated, block.unit.d_model, block.unit.d_ff] += block.count or 0
    return census


def is_tower(prefix: str) -> bool:
    return bool(prefix) and not mentions(f"{prefix}.", words.NOT_TOWER)


def total_census(towers: Iterable[Tower]) -> Census:
    census: Census = Counter()
    for tower in towers:
        census.update(tower.census)
    return census


def with_mtp_marked(
    layers: Sequence[LayerModules], stacks: Sequence[Stack], metadata: Metadata
) -> Iterator[LayerModules]:
    """Mark multi-token-prediction layers, by their names or their place after the model's own."""
    numbers = _announced_mtp(stacks, metadata)
    widths = {block.unit.d_model for stack in stacks[:1] for block in stack.blocks}
    for contents in layers:
        kind = contents.kind
        text = " ".join((kind.prefix, *(module.name for module in contents.modules)))
        main = any(not widths or bank.unit.d_model in widths for bank in contents.banks)
        if kind.prefix and mentions(text, words.MTP):
            yield structs.replace(contents, mtp=True)
        elif numbers and main and kind.prefix and not kind_of(kind.prefix):
            yield from _cut_at_mtp(contents, numbers)
        else:
            yield contents


def _announced_mtp(stacks: Sequence[Stack], metadata: Metadata) -> range:
    blocks, predicting = metadata.count("block_count"), metadata.count("nextn_predict_layers")
    if blocks and predicting:
        return range(max(blocks[0] - predicting[0], 1), blocks[0])
    extra = {layer for stack in stacks if stack.kind == "mtp" for layer in stack.layers}
    if not extra or stacks[0].kind == "mtp":
        return range(0)
    first = max(stacks[0].layers, default=-1) + 1
    return range(first, first + len(extra))


def _cut_at_mtp(contents: LayerModules, numbers: range) -> Iterator[LayerModules]:
    for mtp in (False, True):
        if heads := {n: head for n, head in contents.kind.heads.items() if (n in numbers) == mtp}:
            kind = structs.replace(contents.kind, heads=heads)
            yield structs.replace(contents, kind=kind, mtp=mtp)


def towers_of(layers: Sequence[LayerModules], declared: Sequence[Stack]) -> list[Tower]:
    """Return the towers that hold an FFN, named, with the main one first."""
    usual = _usual_kind(layers)
    lists: dict[tuple[str, bool], list[LayerModules]] = defaultdict(list)
    for contents in layers:
        lists[contents.kind.prefix, contents.mtp].append(contents)
    towers = [
        _tower(prefix, "mtp" if mtp else kind_of(prefix) or usual, members)
        for (prefix, mtp), members in lists.items()
        if any(contents.banks for contents in members)
    ]
    _pair(towers, declared)
    places = {stack.name: place for place, stack in enumerate(declared)}
    towers.sort(key=lambda tower: _place(tower, places))
    _name(towers)
    return towers


def kind_of(prefix: str) -> StackKind | None:
    if mentions(f".{prefix}.", words.VISION):
        return "vision"
    return "audio" if mentions(f".{prefix}.", words.AUDIO) else None


def _usual_kind(layers: Sequence[LayerModules]) -> StackKind:
    """Tell the kind of a model whose layers' names don't, by how it embeds its input."""
    outside = " ".join(name for c in layers if not c.kind.prefix for name in c.kind.tensors)
    patches = mentions(outside, words.PATCH_EMBEDDING)
    return "vision" if patches and not mentions(outside, words.TOKEN_EMBEDDING) else "text"


def side_of(name: str) -> str | None:
    """The first mention decides: a decoder can be a BERT, whose layers are its `encoder`."""
    for word in _words(name):
        if word in ("enc", "encoder", "dec", "decoder"):
            return f"{word[:3]}oder"
    return None


def _words(name: str) -> list[str]:
    return name.lower().replace("_", ".").split(".")


def _tower(prefix: str, kind: StackKind, members: Sequence[LayerModules]) -> Tower:
    nested: dict[tuple[int, tuple[int, ...]], list[Bank]] = defaultdict(list)
    for place, contents in enumerate(members):
        for bank in contents.banks:
            nested[place, unnested(bank.parent)[0]].append(bank)
    if not any(numbers for _, numbers in nested):
        return Tower(prefix, kind, [LayerGroup(c.kind.heads, c, c.banks) for c in members])
    positions = sorted((stage, n) for place, n in nested for stage in members[place].kind.heads)
    layer_at = {position: layer for layer, position in enumerate(positions)}
    runs = []
    for (place, numbers), banks in nested.items():
        stages = members[place].kind.heads
        heads = {layer_at[stage, numbers]: head for stage, head in stages.items()}
        runs.append(LayerGroup(heads, members[place], banks))
    return Tower(prefix, kind, runs, renumbered=True)


def _pair(towers: Sequence[Tower], stacks: Sequence[Stack]) -> None:
    """Pair the likeliest first. A tower or a stack may be left without a partner."""
    pairs = [(_likeness(tower, stack), tower, stack) for tower in towers for stack in stacks]
    taken = set()
    for likeness, tower, stack in sorted(pairs, key=lambda pair: -pair[0]):
        if likeness >= 0 and tower.declared is None and stack.name not in taken:
            taken.add(stack.name)
            tower.declared, tower.name, tower.kind = stack, stack.name, stack.kind
            tower.runs = list(_split(tower.runs, stack))


def _likeness(tower: Tower, stack: Stack) -> int:
    if (tower.kind == "mtp") != (stack.kind == "mtp"):
        return -1
    stored, declared = tower.census, census_of(stack.blocks)
    score = _SAME_UNITS * (stored == declared) + _CLUE * any(unit in declared for unit in stored)
    score += _TIE_BREAK * (stored.total() == declared.total())
    # A name can be cut short: enc for encoder, and H_module for the stack called high.
    starts = tuple(filter(None, _words(tower.prefix)))
    named = (word.startswith(starts) or word in tower.prefix for word in _words(stack.name))
    score += _CLUE * any(named)
    if kind := kind_of(tower.prefix):
        score += _CLUE if kind == stack.kind else -_CLUE if stack.kind == "text" else 0
    elif stack.kind == "text":
        score += _TIE_BREAK
    if tower.side and (side := side_of(stack.name)):
        score += _SIDE if tower.side == side else -_SIDE
    return score


def _split(runs: Iterable[LayerGroup], stack: Stack) -> Iterator[LayerGroup]:
    """Cut runs where the declared blocks change."""
    declared: dict[int, tuple[int, ...]] = {}
    for place, block in enumerate(stack.blocks):
        for layer in block.layers or ():
            declared[layer] = (*declared.get(layer, ()), place)
    for run in runs:
        parts: dict[tuple[int, ...], dict[int, str]] = defaultdict(dict)
        for layer, head in run.heads.items():
            parts[declared.get(layer, ())][layer] = head
        for places, heads in parts.items():
            yield LayerGroup(heads, run.contents, run.banks, tuple(stack.blocks[n] for n in places))


def _place(tower: Tower, declared: Mapping[str, int]) -> tuple[object, ...]:
    place = declared.get(tower.name, len(declared))
    guess = _KIND_ORDER.index(tower.kind), tower.side == "decoder", -len(tower.layers)
    return tower.kind == "mtp", place, *guess, tower.prefix


def _name(towers: Sequence[Tower]) -> None:
    sides = {(tower.kind, tower.side) for tower in towers}
    taken = Counter(tower.name for tower in towers)
    for tower in towers:
        if tower.declared is None:
            paired = {(tower.kind, "encoder"), (tower.kind, "decoder")} <= sides
            name = (tower.side if paired else None) or tower.kind
            taken[name] += 1
            tower.name = name if taken[name] == 1 else f"{name}{taken[name]}"
