"""A config as its transformers class sees it: over defaults, under aliases, layer by layer."""

from collections.abc import Mapping
from copy import copy
from typing import Any, TypeVar

from msgspec.structs import replace

from glucli.configs.keys import Keys, dotted, shown
from glucli.errors import InputError, suggestion
from glucli.ffn.activations import IN_TRANSFORMERS
from glucli.ffn.model import KeyPath
from glucli.ffn.variants import VARIANTS
from glucli.limits import MAX_LAYERS

T = TypeVar("T")


class UnknownError(Exception):
    """The key named in the argument has no usable value, so what depends on it is unknown."""


class Trace:
    """What the formula being evaluated has looked at, which becomes its evidence."""

    def __init__(self, layer: int = 0) -> None:
        self.layer = layer
        self.per_layer = False
        self.seen: dict[str, tuple[KeyPath | None, Any]] = {}
        """Each key's name, to where it is written (None for a default) and its value."""
        self.spelling: str | None = None
        self.constants: tuple[float, ...] = ()


class Config:
    """What a family's formulas read. A dotted name reaches into mappings and lists.

    A getter raises UnknownError where the value makes no sense, after remarking on it, so a
    formula needs no checks of its own.
    """

    def __init__(
        self,
        keys: Keys,
        defaults: Mapping[str, Any],
        aliases: Mapping[str, str],
        outer: "Config | None" = None,
        architecture: str | None = None,
    ) -> None:
        self.keys = keys
        self.defaults = defaults
        self.outer = outer
        self._architecture = architecture
        self.trace = Trace()
        self.read: set[str] = set()
        """Every key that some formula has asked for."""
        self._spelt = {real: alias for alias, real in aliases.items() if alias in keys}
        self._overrides = _layer_overrides(keys.values.get("per_layer_config"))
        self._found: dict[str, tuple[KeyPath | None, Any]] = {}
        self._sets: dict[str, frozenset[int]] = {}
        self._positions: dict[tuple[str, str], list[int]] = {}

    def __getitem__(self, name: str) -> int:
        """Return a size: a positive whole number."""
        key, value = self.find(name)
        return _known(name, self.keys.whole(value, key) if key else value)

    def get(self, name: str) -> int | None:
        """Return a size that may be null."""
        return self[name] if self.has(name) else None

    def count(self, name: str) -> int:
        """Return a whole number that may be zero. Null counts as zero."""
        key, value = self.find(name)
        if value is None:
            return 0
        return _known(name, self.keys.whole(value, key, least=0) if key else value)

    def number(self, name: str) -> float:
        """Return a positive factor."""
        key, value = self._required(name, "a positive number")
        return _known(name, self.keys.factor(value, key) if key else value)

    def flag(self, name: str) -> bool:
        """Return a switch. Null counts as off."""
        key, value = self.find(name)
        return _known(name, self.keys.truth(value or False, key) if key else bool(value))

    def text(self, name: str) -> str:
        key, value = self._required(name, "a name")
        return _known(name, self.keys.word(value, key) if key else value)

    def choice(self, name: str, table: Mapping[str, T]) -> T:
        """Look the key's text up in a family's own table."""
        text = self.text(name)
        if text not in table:
            self.refuse(name, f"one of {', '.join(table)}")
        return _known(name, table.get(text))

    def activation(self, name: str, *, prefix: str = "") -> str:
        """Return glu's name for the activation that the key names, after any `prefix`."""
        text = self.text(name)
        bare = self.trace.spelling = text.removeprefix(prefix)
        if bare not in IN_TRANSFORMERS:
            self._remark_on_activation(name, text, bare, prefix)
        return _known(name, IN_TRANSFORMERS.get(bare))

    def length(self, name: str) -> int:
        """Return the number of items in a list, or of letters in a pattern."""
        value = self.raw(name)
        if not isinstance(value, list | tuple | str):
            self.refuse(name, "a list")
            raise UnknownError(name)
        if len(value) > MAX_LAYERS:
            cause = f"{name} is longer than glu's limit of {MAX_LAYERS:,}"
            raise InputError(self.keys.document.file, cause)
        return len(value)

    def sizes(self, name: str) -> list[int]:
        """Return a list of whole numbers, such as the depths of stages. Null is not one."""
        items = [f"{name}.{index}" for index in range(self.length(name))]
        for item in items:
            self._required(item, "a whole number")
        return list(map(self.count, items))

    def has(self, name: str) -> bool:
        """Whether the key has a value, written or default, other than null."""
        return self.find(name)[1] is not None

    def raw(self, name: str) -> Any:
        """Return a value unchecked. It may be anything that a file can hold."""
        return self.find(name)[1]

    @property
    def layer(self) -> int:
        """The layer in question. A formula that asks is evaluated for each layer in turn."""
        self.trace.per_layer = True
        return self.trace.layer

    def at(self, name: str) -> str:
        """Name this layer's item if the key holds a list, and otherwise the key itself."""
        value = self._lookup(name)[1]
        if not isinstance(value, list | tuple):
            return name
        if self.layer >= len(value):
            self.refuse(name, "a list with an item for every layer")
            raise UnknownError(name)
        return f"{name}.{self.layer}"

    def lists_layer(self, name: str) -> bool:
        """Whether this layer is in a list of layer numbers. Null lists none."""
        if name not in self._sets:
            self._sets[name] = frozenset(self.sizes(name) if self.has(name) else ())
        return bool(self._sets[name]) and self.layer in self._sets[name]

    def positions(self, name: str, item: str) -> list[int]:
        """Return the places in a list of names that hold this one."""
        if (name, item) not in self._positions:
            places = range(self.length(name))
            self._positions[name, item] = [i for i in places if self.raw(name)[i] == item]
        return self._positions[name, item]

    @property
    def parent(self) -> "Config":
        """The config that this one is nested in."""
        outer = _known("the enclosing config", self.outer)
        outer.trace = self.trace
        return outer

    @property
    def architecture(self) -> str:
        """The class that builds it: as a rule, the one that the outermost config names."""
        if self._architecture is not None:
            return self._architecture
        if self.outer:
            return self.outer.architecture
        name = self._lookup("architectures.0")[1]
        return name if isinstance(name, str) else ""

    def builds(self, *fragments: str) -> bool:
        """Whether the name of that class contains any of these."""
        return any(fragment in self.architecture for fragment in fragments)

    @property
    def before_aliases(self) -> "Config":
        """The config as its class sees it while it derives keys: aliases are applied later."""
        other = copy(self)
        other._spelt, other._found = {}, {}
        return other

    def assuming(self, name: str, value: object) -> "Config":
        """Return a copy with one value changed, whose remarks go nowhere."""
        other = copy(self)
        other.keys = Keys(self.keys.document, self.keys.path)
        other._found = {name: ((name,), value)}
        return other

    def quiet(self, defaults: Mapping[str, Any], aliases: Mapping[str, str] = {}) -> "Config":
        """Return the config with more of its class's keys, whose remarks go nowhere."""
        keys = Keys(self.keys.document, self.keys.path)
        other = Config(keys, {**defaults, **self.defaults}, aliases, self.outer, self._architecture)
        other._spelt |= self._spelt
        return other

    def bare(self) -> "Config":
        """Return the config that the class builds when it is given nothing."""
        return Config(Keys(replace(self.keys.document, data={})), self.defaults, {})

    def find(self, name: str) -> tuple[KeyPath | None, Any]:
        """Return where below this mapping the key is written, if it is, and its value."""
        key, value = found = self._found.get(name) or self._lookup(name)
        self.trace.seen[name] = (key and self.keys.path + key, value)
        return found

    def refuse(self, name: str, wanted: str) -> None:
        key, value = self.find(name)
        if key:
            self.keys.refuse(value, key, wanted)

    def _lookup(self, name: str) -> tuple[KeyPath | None, Any]:
        if name in self._found:
            return self._found[name]
        head, *tail = name.split(".")
        self.read.add(head)
        rest = [int(part) if part.isdecimal() else part for part in tail]
        key: KeyPath = (self._spelt.get(head, head), *rest)
        if head in self._overrides and self.layer in self._overrides[head]:
            key = ("per_layer_config", self._overrides[head][self.layer], head, *rest)
        found: tuple[KeyPath | None, Any] = (key, _follow(self.keys.values, key))
        if found[1] is _ABSENT:
            default = self.defaults.get(name, _follow(self.defaults, (head, *rest)))
            found = (None, None if default is _ABSENT else default)
        if head not in self._overrides:
            self._found[name] = found
        return found

    def _required(self, name: str, wanted: str) -> tuple[KeyPath | None, Any]:
        key, value = self.find(name)
        if value is None:
            self.refuse(name, wanted)
            raise UnknownError(name)
        return key, value

    def _remark_on_activation(self, name: str, text: str, bare: str, prefix: str) -> None:
        key = self.find(name)[0] or (name,)
        plain = bare.strip().lower()
        variant = VARIANTS.get(plain)
        meant = variant.activation if variant else plain
        spelling = next((n for n, runs in IN_TRANSFORMERS.items() if meant in (n, runs)), None)
        gates = bool(variant and variant.gated)
        right = spelling and (prefix if gates or text != bare else "") + spelling
        advice = f"write {right}" if right else suggestion(plain, sorted(IN_TRANSFORMERS))
        if gates and not prefix:
            advice += ": this key names the activation alone, and the model class decides gating"
        instead = {str(key[-1]): right} if right else {}
        message = f"{dotted(key)} is {shown(text)}, which transformers does not know"
        self.keys.remark(
            "activation-unknown", key, message, advice, instead, unknown=(str(key[-1]), text)
        )


_ABSENT = object()


def _follow(value: Any, key: KeyPath) -> Any:
    for part in key:
        if isinstance(value, dict):
            value = value.get(part, _ABSENT)
        elif isinstance(part, int) and isinstance(value, list | tuple | str) and part < len(value):
            value = value[part]
        else:
            return _ABSENT
    return value


def _known(name: str, value: T | None) -> T:
    if value is None:
        raise UnknownError(name)
    return value


def _layer_overrides(per_layer_config: object) -> dict[str, dict[int, str]]:
    """Map each key that some layers override to those layers, and how each layer is spelt."""
    overrides: dict[str, dict[int, str]] = {}
    for layer, values in per_layer_config.items() if isinstance(per_layer_config, dict) else ():
        if str(layer).isdecimal() and len(str(layer)) < 10 and isinstance(values, dict):
            for name in values:
                overrides.setdefault(name, {})[int(layer)] = layer
    return overrides
