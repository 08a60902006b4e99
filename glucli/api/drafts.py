"""The user's config with some values changed. Every change is proved by reading it again."""

from collections.abc import Callable, Iterable, Mapping
from itertools import takewhile
from typing import Any, cast, get_args

from msgspec import Struct
from msgspec.structs import replace

from glucli.api.size_shapes import main_blocks, main_ffn
from glucli.api.subjects import required_reading
from glucli.configs.keys import dotted
from glucli.configs.vocabulary import fact_named
from glucli.errors import InputError
from glucli.ffn.model import Block, KeyPath, Model, Role, SizeFact, Stack
from glucli.reading.reading import Reading
from glucli.rules.subject import Subject
from glucli.wording import listed

Changes = Mapping[KeyPath, object]


class BlockAddress(Struct, frozen=True):
    """Finds the same block in another version of the config."""

    stack: str
    role: Role
    layer: int
    number: int
    """Among that layer's blocks of that role. ERNIE-VL has experts for text, and for images."""


class Draft(Struct, frozen=True):
    subject: Subject
    changes: Changes = {}
    rest: int | None = None
    """The parameters outside the FFNs and their routers, for a config that gives no total."""

    @property
    def reading(self) -> Reading:
        return required_reading(self.subject)

    @property
    def model(self) -> Model:
        return self.reading.model or Model(())

    @property
    def counts(self) -> tuple[int, int] | None:
        """The whole model's total and active parameters."""
        total, ffn, active = self.reading.total_params, self.model.params, self.model.active_params
        if total is None and self.rest is not None:
            total = self.rest + self.ffns_and_routers
        return (
            None
            if total is None or ffn is None or active is None
            else (total, total - ffn + active)
        )

    @property
    def ffns_and_routers(self) -> int:
        routed = (block for _, block in self.model.blocks() if block.role == "routed")
        routers = sum((b.depth or 0) * (b.per_layer or 0) * (b.unit.d_model or 0) for b in routed)
        return (self.model.params or 0) + routers

    def blocks(self, model: Model | None = None) -> dict[BlockAddress, Block]:
        """Return those of the main towers, of this draft or of a model like it."""
        return {_address(stack, block): block for stack, block in main_blocks(model or self.model)}

    def block(self, at: BlockAddress) -> Block | None:
        stacks = (stack for stack in self.model.stacks if stack.name == at.stack)
        peers = [block for stack in stacks for block in _peers(stack, at.role, at.layer)]
        return peers[at.number] if at.number < len(peers) else None

    def main(self) -> tuple[BlockAddress, Block]:
        main = main_ffn(self.model)
        return _address(main.stack, main.block), main.block

    def value(self, at: BlockAddress, fact: SizeFact) -> object:
        if (block := self.block(at)) is None:
            return None
        depth = max(self._stack(at).layers) + 1
        counts = {"layers": depth, "experts": block.per_layer, "top_k": block.top_k}
        return counts[fact] if fact in counts else getattr(block.unit, fact)

    def with_fact(self, at: BlockAddress, fact: SizeFact, value: int) -> "Draft | None":
        """Return None if no key gives the fact that value."""
        if (block := self.block(at)) is None:
            return None
        keys = dict(block.keys_for(fact, value))
        if fact == "layers":
            keys |= self._resized_lists(block, at, value)
        return self.with_first(block, fact, [keys], lambda draft: draft.value(at, fact) == value)

    def with_first(
        self,
        block: Block,
        fact: SizeFact,
        choices: Iterable[Mapping[str, object]],
        works: Callable[["Draft"], bool],
    ) -> "Draft | None":
        """Write the first of some choices of keys that works, beside the block's other keys."""
        if works(self):
            return self
        for keys in choices:
            for section in self._sections(block, fact):
                draft = self._edited({(*section, key): value for key, value in keys.items()})
                if draft and works(draft):
                    return draft
        return None

    def named_changes(self) -> dict[str, object]:
        return {dotted(key): value for key, value in self.changes.items()}

    def lines(self) -> list[str]:
        """Return the changes in the file's own syntax."""
        document = self.subject.document
        return [
            document.spell(str(key[-1]), value) for key, value in self.changes.items() if document
        ]

    def sections(self) -> list[str]:
        """Return where in the file each of the lines belongs. The top level has no name."""
        return [dotted(key[:-1]) for key in self.changes]

    @property
    def _data(self) -> Mapping[str, Any]:
        return self.subject.document.data if self.subject.document else {}

    def _stack(self, at: BlockAddress) -> Stack:
        return next(stack for stack in self.model.stacks if stack.name == at.stack)

    def _sections(self, block: Block, fact: SizeFact) -> list[KeyPath]:
        """Return where a key for this fact may belong. One that the file lacks has no place yet."""
        keys = (block.key_of(each) for each in (fact, *block.evidence))
        # The key of one layer's value ends in its index, and a list holds no keys.
        beside = (key[:-1] for key in keys if key and isinstance(key[-1], str))
        nested = ((name,) for name, value in self._data.items() if isinstance(value, Mapping))
        return list(dict.fromkeys([*beside, (), *nested]))

    def _resized_lists(self, block: Block, at: BlockAddress, depth: int) -> dict[str, object]:
        """A list with an entry for each layer, such as layer_types, must keep up with them."""
        section: Any = self._data
        for name in self._sections(block, "layers")[0]:
            section = section.get(name, {}) if isinstance(section, Mapping) else {}
        own = cast("int", self.value(at, "layers"))
        return {
            key: _continued(entries, depth)
            for key, entries in section.items()
            if isinstance(entries, list)
            and len(entries) == own
            and ("layer" in str(key) or fact_named(str(key)))
        }

    def _edited(self, changes: Changes) -> "Draft | None":
        declared, reread = self.subject.declared, self.subject.with_config
        if not (declared and declared.document and reread):
            return None
        data = declared.document.data
        for key, value in changes.items():
            data = _with_value(data, key, value)
        try:
            subject = reread(replace(declared.document, data=data))
        except InputError:  # Past one of glu's limits.
            return None
        return Draft(subject, {**self.changes, **changes}, self.rest) if subject.reading else None


def first_draft(subject: Subject, rest: int | None = None) -> Draft:
    """Refuse a model whose sizes are not all known, with the way to find them out."""
    draft = Draft(subject, rest=rest)
    ways = dict.fromkeys(f"{doubt.what}: {doubt.how_to_know}" for doubt in draft.reading.doubts)
    way = next(iter(ways), "describe it with --d and its flags")
    blocks = [block for _, block in draft.model.blocks()]
    if not blocks:
        raise InputError(subject.name, f"holds no FFN to start from; {way}")
    needed = (fact for fact in get_args(SizeFact) if fact not in ("activation", "biases"))
    if unknown := [fact for fact in needed if not all(block.knows(fact) for block in blocks)]:
        raise InputError(subject.name, f"does not tell its {listed(unknown)}; {way}")
    return draft


def _address(stack: Stack, block: Block) -> BlockAddress:
    layer = min(block.layers or [0])
    before = takewhile(lambda peer: peer is not block, _peers(stack, block.role, layer))
    return BlockAddress(stack.name, block.role, layer, len(list(before)))


def _peers(stack: Stack, role: Role, layer: int) -> list[Block]:
    return [block for block in stack.blocks if block.role == role and layer in (block.layers or ())]


def _continued(entries: list[object], length: int) -> list[object]:
    """Cut a list short, or go on with its pattern, or failing one with its last entry."""
    periods = range(1, len(entries) // 2 + 1)
    period = next((n for n in periods if entries[n:] == entries[:-n]), 1)
    longer = list(entries)
    while len(longer) < length:
        longer.append(longer[-period])
    return longer[:length]


def _with_value(container: Any, path: KeyPath, value: object) -> Any:
    if not path:
        return value
    if isinstance(container, list):
        return [
            _with_value(v, path[1:], value) if i == path[0] else v for i, v in enumerate(container)
        ]
    members = container if isinstance(container, Mapping) else {}
    return {**members, path[0]: _with_value(members.get(path[0]), path[1:], value)}
