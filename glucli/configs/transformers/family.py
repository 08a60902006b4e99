"""The records that say how a `model_type` builds its FFNs.

Each fact is a constant, the name of the config key that holds it, or a formula: a function of
the Config. A family starts from one in patterns.py and states only how it differs.
"""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from glucli.configs.transformers.config import Config
from glucli.ffn.model import Matrix, Role, StackKind

SizeRule = int | str | Callable[[Config], int]
Switch = bool | str | Callable[[Config], bool]
Biases = bool | str | frozenset[Matrix] | Callable[[Config], bool | frozenset[Matrix]]


def size_of(size: SizeRule, c: Config) -> int:
    return c[size] if isinstance(size, str) else size if isinstance(size, int) else size(c)


def is_on(switch: Switch, c: Config) -> bool:
    if isinstance(switch, str):
        return c.flag(switch)
    return switch if isinstance(switch, bool) else switch(c)


class Recipe(Struct, frozen=True):
    """The recipe for a Block. A formula that gives no layers, units or width builds nothing."""

    gated: Switch
    activation: str | Callable[[Config], str] = "hidden_act"
    """A key that transformers looks up, or a formula that gives glu's name."""
    biases: Biases = False
    d_model: SizeRule = "hidden_size"
    d_ff: SizeRule = "intermediate_size"
    d_out: SizeRule | None = None
    layers: SizeRule = "num_hidden_layers"
    first_layer: SizeRule = 0
    """The number that tensor names give the first of those layers."""
    where: Switch = True
    """Which of those layers have it, or whether it exists at all."""
    role: Role = "dense"
    per_layer: SizeRule = 1
    top_k: SizeRule | None = None
    uses: SizeRule = 1
    stack: str | None = None
    """The stack's name, where it is not its kind."""
    kind: StackKind = "text"


class Part(Struct, frozen=True):
    """A nested config, such as `vision_config`, that builds stacks of its own."""

    key: str
    family: "Family | str"
    """Its family. Given by name, this is only the fallback for its own `model_type`."""
    pinned: bool = False
    """The named family holds whatever `model_type` the nested config has."""
    stack: str | None = None
    """A new name for its stack; with several stacks, a prefix to their names."""
    kind: StackKind | None = None
    absent: Mapping[str, Any] | None = {}
    """The values that it takes when it is null or missing. None: it is then not built."""
    defaults: Mapping[str, Any] = {}
    """Values that take the place of its class's defaults, whether it is missing or not."""
    renames: Mapping[str, str] = {}
    """Its `model_type` as released files spell it, to the type that is then built."""
    architecture: str | None = None
    """The class that builds it, or the telling part of that name, as `Config.builds` sees it."""
    flat: bool = False
    """When it is missing, its keys are read from the enclosing config."""
    where: Switch = True
    """Whether it is built, asked of the enclosing config."""


class Family(Struct, frozen=True):
    """Stacks come in the order of `ffns`, then of `parts`. The first FFN is the main one."""

    ffns: tuple[Recipe, ...] = ()
    parts: tuple[Part, ...] = ()
    defaults: Mapping[str, Any] = {}
    aliases: Mapping[str, str] = {}
    """Another name for a key, to the key: the class's `attribute_map`."""
    checks: tuple[Callable[[Config], None], ...] = ()
    """Functions that remark on mistakes peculiar to the family."""
    doubts: tuple[tuple[Switch, str], ...] = ()
    """What is not modelled, each with the condition under which it matters."""
    remote: bool = False
    """Its code is in the model's repository and not in transformers."""
    class_stem: str | None = None
    """What such code's classes are called before ForCausalLM, where that is not the type."""
    marks: tuple[str, ...] = ()
    """If other code uses the same `model_type`, a file needs one of these keys to be of it."""

    def sized(
        self, d_model: int | None, d_ff: int | None, layers: int | None, /, **others: Any
    ) -> "Family":
        """Set the class's defaults for the main FFN's keys (None for a formula), and `others`."""
        main = self.ffns[0]
        sizes = (main.d_model, d_model), (main.d_ff, d_ff), (main.layers, layers)
        return self._defaulting(*sizes).given(**others)

    def with_experts(
        self, experts: int | None, top_k: int | None, d_ff: int | None = None, **others: Any
    ) -> "Family":
        """Set the class's defaults for the routed experts' keys, and `others`."""
        routed = self._routed()
        sizes = (routed.per_layer, experts), (routed.top_k, top_k), (routed.d_ff, d_ff)
        return self._defaulting(*sizes).given(**others)

    def given(self, **defaults: Any) -> "Family":
        """Set the class's defaults for other keys."""
        return replace(self, defaults={**self.defaults, **defaults})

    def aliased(self, **aliases: str) -> "Family":
        return replace(self, aliases={**self.aliases, **aliases})

    def but(self, only: str | None = None, /, **facts: Any) -> "Family":
        """Change facts of every FFN, or `only` of those with that role or stack name."""
        chosen = (only in (None, ffn.role, ffn.stack or ffn.kind) for ffn in self.ffns)
        pairs = zip(self.ffns, chosen, strict=True)
        return replace(self, ffns=tuple(replace(f, **facts) if yes else f for f, yes in pairs))

    def renamed(self, **facts: Any) -> "Family":
        """Like `but`, where the class takes the usual keys for `d_model` and `layers` too."""
        usual = {"d_model": "hidden_size", "layers": "num_hidden_layers"}
        return self.but(**facts).aliased(**{usual[f]: facts[f] for f in usual if f in facts})

    def plus(self, **facts: Any) -> "Family":
        """Add an FFN that differs from the main one in these facts."""
        return replace(self, ffns=(*self.ffns, replace(self.ffns[0], **facts)))

    def routed(
        self, experts: SizeRule, top_k: SizeRule, where: Switch = True, **facts: Any
    ) -> "Family":
        """Put experts in place of the main FFN, in all layers or `where` it says."""
        family = self.plus(role="routed", per_layer=experts, top_k=top_k, where=where, **facts)
        dense = replace(self.ffns[0], where=lambda c: not is_on(where, c))
        return replace(family, ffns=(dense, *family.ffns[1:]))

    def shared(self, d_ff: SizeRule, **facts: Any) -> "Family":
        """Add a shared FFN beside the routed experts."""
        facts = {"role": "shared", "d_ff": d_ff, "per_layer": 1, "top_k": None} | facts
        return replace(self, ffns=(*self.ffns, replace(self._routed(), **facts)))

    def predicting(
        self, layers: SizeRule, *, dense: bool = False, appended: bool = True
    ) -> "Family":
        """Add multi-token-prediction layers, numbered after the others if `appended`."""
        depth = (lambda c: c.count(layers)) if isinstance(layers, str) else layers
        first = self.ffns[0].layers if appended else 0
        added = (
            replace(ffn, kind="mtp", where=True, layers=depth, first_layer=first)
            for ffn in self.ffns
            if (ffn.role == "dense") == dense
        )
        return replace(self, ffns=(*self.ffns, *added))

    def nesting(self, key: str, family: "Family | str", **details: Any) -> "Family":
        """Add a Part."""
        return replace(self, parts=(*self.parts, Part(key, family, **details)))

    def checked(self, check: Callable[[Config], None]) -> "Family":
        return replace(self, checks=(*self.checks, check))

    def doubting(self, what: str, when: Switch = True) -> "Family":
        """Admit that the reading is not exact: `what` is a sentence for the user."""
        return replace(self, doubts=(*self.doubts, (when, what)))

    def _routed(self) -> Recipe:
        return next(ffn for ffn in self.ffns if ffn.role == "routed")

    def _defaulting(self, *sizes: tuple[SizeRule | None, int | None]) -> "Family":
        return self.given(**{key: size for key, size in sizes if isinstance(key, str) and size})


def alike(family: Family, *model_types: str) -> dict[str, Family]:
    """Return a table's rows for types that differ in nothing that glu reads."""
    return dict.fromkeys(model_types, family)
