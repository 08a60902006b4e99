"""The record of what a `model_type` holds beside its FFNs, and the config that its terms read."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from glucli.configs.keys import Keys
from glucli.configs.transformers.config import Config, UnknownError
from glucli.configs.transformers.family import Switch, is_on, size_of
from glucli.configs.transformers.head_table import HEADS
from glucli.configs.transformers.heads import head_keys
from glucli.configs.transformers.stacks import BuiltConfig


class TowerConfig(Config):
    """A config under all its class's defaults, with the FFNs that it was found to build."""

    def __init__(self, built: BuiltConfig, body: "Body") -> None:
        heads, head_aliases = head_keys(built.model_type)
        family, keys = built.family, built.config.keys
        # These keys are no business of an FFN linter, so their faults only make the total unknown.
        super().__init__(
            Keys(keys.document, keys.path),
            {**family.defaults, **heads, **body.defaults},
            {**family.aliases, **head_aliases, **body.aliases},
        )
        self.body = body
        self.parts: dict[str, TowerConfig] = {}
        """The nested configs, by their keys without `_config`."""
        self._heads_key = next(iter(heads), HEADS)
        self._stacks = [stack for stack in built.stacks if stack.kind != "mtp"]
        self.routed = [b for stack in self._stacks for b in stack.blocks if b.role == "routed"]
        self.d = size_of(family.ffns[0].d_model, self) if family.ffns else 0
        self.depth = size_of(family.ffns[0].layers, self) if family.ffns else 0

    @property
    def heads(self) -> int:
        return self[self._heads_key]

    @property
    def sparse_layers(self) -> int:
        return sum(block.depth or 0 for block in self.routed)

    @property
    def experts(self) -> int:
        """The routed ones, over all layers."""
        return sum(block.count or 0 for block in self.routed)

    def layers_in(self, name: str) -> int:
        """Return the depth of a stack, which is 0 if the class leaves it out."""
        return sum(len(stack.layers) for stack in self._stacks if stack.name == name)

    def part(self, name: str) -> "TowerConfig":
        if name not in self.parts:
            raise UnknownError(name)
        return self.parts[name]


Term = Callable[[TowerConfig], int]
"""A number of parameters. It raises UnknownError where it would not be exact."""


class Body(Struct, frozen=True):
    terms: tuple[Term, ...]
    """What every class holds, apart from FFNs and nested configs."""
    classes: Mapping[str, Term] = {}
    """Each class that is modelled, to what it adds."""
    defaults: Mapping[str, Any] = {}
    aliases: Mapping[str, str] = {}
    usual: str = ""
    """The class to count when the config names none."""
    nests: bool = False
    """Inside another model it holds just its terms."""
    overrides: frozenset[str] = frozenset()
    """The keys that its terms follow into `per_layer_config`."""

    def plus(self, *terms: Term) -> "Body":
        return replace(self, terms=(*self.terms, *terms))

    def given(self, **defaults: Any) -> "Body":
        """Set the class's defaults."""
        return replace(self, defaults={**self.defaults, **defaults})

    def aliased(self, **aliases: str) -> "Body":
        return replace(self, aliases={**self.aliases, **aliases})

    def built_as(self, prefix: str, tasks: Mapping[str, Term]) -> "Body":
        """Name its classes."""
        return replace(self, classes={prefix + task: term for task, term in tasks.items()})

    def unless(self, switch: Switch) -> "Body":
        """Admit that a switch is not modelled."""

        def refuse(c: TowerConfig) -> int:
            if is_on(switch, c):
                raise UnknownError(switch)
            return 0

        return self.plus(refuse)


def tower(*terms: Term, **defaults: Any) -> Body:
    """A body that other models may nest."""
    return Body(terms, defaults=defaults, nests=True)
