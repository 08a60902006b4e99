"""Evaluate a Recipe on a config, keeping the evidence for each fact."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, get_args

from msgspec import Struct

from glucli.configs.keys import dotted, shown
from glucli.configs.transformers.config import Config, Trace, UnknownError
from glucli.configs.transformers.family import Recipe, Switch, is_on, size_of
from glucli.errors import InputError
from glucli.ffn.model import ALL_BIASES, NO_BIASES, Block, Evidence, KeyPath, Matrix, SizeFact, Unit
from glucli.limits import MAX_EXPERTS, MAX_LAYERS, MAX_WIDTH

Formula = Callable[[Config], Any]

_FACTS = frozenset(get_args(SizeFact))
_LIMITS = {"layers": MAX_LAYERS, "experts": MAX_EXPERTS, "d_model": MAX_WIDTH, "d_ff": MAX_WIDTH}
_FIXED = Evidence("fixed by the model class", rewrite=lambda _: {})


class _Value(Struct):
    value: Any
    """None when it is unknown."""
    trace: Trace


class BlockBuilder:
    """Builds the blocks of one config, and collects the keys that left a fact unknown."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.unusable: dict[str, set[str]] = {}
        """Each such key, to those facts."""
        self._chosen: dict[tuple[Switch, int], list[int] | None] = {}

    def blocks(self, ffn: Recipe) -> Iterator[Block]:
        exists = self._evaluate("where", partial(is_on, ffn.where), 0)
        if exists.value is False and not exists.trace.per_layer:
            return
        depth = self._evaluate("layers", partial(size_of, ffn.layers), 0)
        first = self._evaluate("layers", partial(size_of, ffn.first_layer), 0).value
        layers: Sequence[int] | None = None
        if None not in (exists.value, depth.value, first):
            varies = exists.trace.per_layer
            layers = self._layers(ffn.where, depth.value) if varies else range(depth.value)
        formulas = _formulas(ffn)
        for group, facts in self._groups(formulas, [0] if layers is None else layers):
            if facts["d_ff"].value != 0:
                numbers = None if layers is None else tuple([first + layer for layer in group])
                yield self._block(ffn, numbers, facts | {"layers": depth}, formulas)

    def single(self, formula: Formula) -> tuple[Any, Evidence] | None:
        """Return a value with its evidence, unless it is unknown or may differ between layers."""
        try:
            fact = self._evaluate("", formula, 0)
        except InputError:  # Past a limit, which matters only to sizes.
            return None
        if fact.value is None or fact.trace.per_layer:
            return None
        return fact.value, self._evidence(fact, formula, None)

    def _layers(self, where: Switch, depth: int) -> Sequence[int] | None:
        """Return the layers for which `where` holds, or None if that is unknown."""
        if (where, depth) not in self._chosen:
            holds = partial(is_on, where)
            marks = [self._evaluate("where", holds, layer).value for layer in range(depth)]
            chosen = [layer for layer, mark in enumerate(marks) if mark]
            self._chosen[where, depth] = None if None in marks else chosen
        return self._chosen[where, depth]

    def _groups(
        self, formulas: Mapping[str, Formula], layers: Sequence[int]
    ) -> Iterable[tuple[Sequence[int], dict[str, _Value]]]:
        """Return the layers that have equal facts, with those of the first of them.

        A formula is evaluated only once, unless it asks which layer it is.
        """
        if not layers:
            return ()
        facts = {name: self._evaluate(name, each, layers[0]) for name, each in formulas.items()}
        varying = [name for name, fact in facts.items() if fact.trace.per_layer]
        if not varying:
            return [(layers, facts)]
        groups: dict[tuple[object, ...], tuple[list[int], dict[str, _Value]]] = {}
        for layer in layers:
            own = {name: self._evaluate(name, formulas[name], layer) for name in varying}
            values = tuple(fact.value for fact in own.values())
            groups.setdefault(values, ([], facts | own))[0].append(layer)
        return groups.values()

    def _evaluate(self, name: str, formula: Formula, layer: int) -> _Value:
        trace = self.config.trace = Trace(layer)
        try:
            value = formula(self.config)
        except UnknownError as error:
            self.unusable.setdefault(error.args[0].partition(".")[0], set()).add(name)
            return _Value(None, trace)
        if name in _LIMITS and value > _LIMITS[name]:
            cause = f"{' with '.join(trace.seen)} is above glu's limit of {_LIMITS[name]:,}"
            raise InputError(self.config.keys.document.file, cause)
        return _Value(value, trace)

    def _block(
        self,
        ffn: Recipe,
        layers: tuple[int, ...] | None,
        facts: Mapping[str, _Value],
        formulas: Mapping[str, Formula],
    ) -> Block:
        value = {name: fact.value for name, fact in facts.items()}
        evidence: dict[Any, Evidence] = {
            name: self._evidence(
                fact, formulas.get(name), facts["d_model"] if name == "d_ff" else None
            )
            for name, fact in facts.items()
            if name in _FACTS and (fact.trace.seen or name != "experts")
        }
        d_out = value.get("d_out")
        unit = Unit(
            value["gated"],
            value["activation"],
            value["d_model"],
            value["d_ff"],
            value["biases"] or NO_BIASES,
            None if d_out == value["d_model"] else d_out,
            facts["activation"].trace.constants,
        )
        return Block(
            unit,
            layers,
            ffn.role,
            value["experts"],
            value.get("top_k"),
            value["uses"] or 1,
            evidence=evidence,
        )

    def _evidence(self, fact: _Value, formula: Formula | None, base: _Value | None) -> Evidence:
        """Quote the keys behind a fact. A width's own keys are those that `base` does not read."""
        seen = fact.trace.seen
        if not seen:
            return _FIXED
        own = [name for name in seen if not base or name not in base.trace.seen]
        valued = [name for name in own if seen[name][1] is not None]
        written = [name for name in valued if seen[name][0]]
        sizes = [name for name in written if not isinstance(seen[name][1], bool)] or written
        direct = len(valued) == len(written) == 1 and seen[written[0]][1] == fact.value
        rewrite = None
        if formula and type(fact.value) is int and not direct:
            rewrite = partial(_rewrite, self.config, formula, fact, own)
        return Evidence(
            _quoted(fact.trace, written or valued),
            seen[sizes[0]][0] if sizes else None,
            defaulted=not written,
            rewrite=rewrite,
            spelling=fact.trace.spelling,
        )


def _quoted(trace: Trace, names: Sequence[str]) -> str:
    """Quote the first two of these keys, or failing any, say where else the fact is from."""
    if not names:
        basis = next((name for name, (_, value) in trace.seen.items() if value is not None), None)
        return f"follows from {basis}" if basis else _FIXED.text
    return ", ".join([_quote(name, *trace.seen[name]) for name in names[:2]])


def _quote(name: str, key: KeyPath | None, value: object) -> str:
    return f"{dotted(key)} = {shown(value)}" if key else f"{name} defaults to {shown(value)}"


def _rewrite(
    config: Config, formula: Formula, fact: _Value, names: Sequence[str], wanted: int
) -> dict[str, object]:
    """Find a key and a value that make the formula give `wanted`, by trying the likely ones."""
    for name in names:
        key, value = fact.trace.seen[name]
        if isinstance(value, bool) or (key and isinstance(key[-1], int)):
            continue
        scaled = wanted * value / fact.value if isinstance(value, int | float) else wanted
        # Many classes refuse a fraction, and only one in the file shows that this one doesn't.
        for guess in (wanted, round(scaled), *[scaled] * isinstance(value, float)):
            trial = config.assuming(name, guess)
            trial.trace = Trace(fact.trace.layer)
            try:
                if formula(trial) == wanted:
                    return {str(key[-1]) if key else name.rpartition(".")[2]: guess}
            except (UnknownError, InputError):
                continue
    return {}


def _formulas(ffn: Recipe) -> dict[str, Formula]:
    sizes = {
        "d_model": ffn.d_model,
        "d_ff": ffn.d_ff,
        "d_out": ffn.d_out,
        "experts": ffn.per_layer,
        "top_k": ffn.top_k,
        "uses": ffn.uses,
    }
    formulas: dict[str, Formula] = {
        "gated": partial(is_on, ffn.gated),
        "activation": partial(_activation, ffn),
        "biases": partial(_biases, ffn),
    }
    formulas |= {name: partial(size_of, size) for name, size in sizes.items() if size is not None}
    return formulas


def _activation(ffn: Recipe, c: Config) -> str:
    return c.activation(ffn.activation) if isinstance(ffn.activation, str) else ffn.activation(c)


def _biases(ffn: Recipe, c: Config) -> frozenset[Matrix]:
    biases = ffn.biases(c) if callable(ffn.biases) else ffn.biases
    if isinstance(biases, frozenset):
        return biases
    return ALL_BIASES if is_on(biases, c) else NO_BIASES
