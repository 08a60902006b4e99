"""Notice where a config's keys do not do what they seem to."""

import re
from collections.abc import Iterator, Mapping
from itertools import chain

from glucli.configs.keys import as_number, dotted, shown
from glucli.configs.transformers.declared import declared_for
from glucli.configs.transformers.family import Recipe
from glucli.configs.transformers.stacks import BuiltConfig
from glucli.configs.unread import is_about_ffn, misspelling_of
from glucli.configs.vocabulary import fact_named
from glucli.ffn.activations import IN_TRANSFORMERS
from glucli.ffn.model import Block, Fact
from glucli.ffn.sizing import usual_width
from glucli.limits import MAX_WIDTH
from glucli.wording import ratio

Disagreement = tuple[str, str, Mapping[str, object]]
"""An unread key that no block agrees with, what is built, and what to write in its place."""

_DISPUTED = (
    "layers",
    "d_model",
    "d_ff",
    "ratio",
    "activation",
    "biases",
    "expert_d_ff",
    "experts",
    "top_k",
)
_LEAST_WIDTH = 32
_ROUNDING = re.compile("multiple|divisor")
_IMPLAUSIBLE_RATIO = 1.5


def _blocks(tower: BuiltConfig) -> list[Block]:
    return [block for stack in tower.stacks if stack.kind != "mtp" for block in stack.blocks]


def _is_width(key: str, value: object) -> bool:
    """Tell a width from the ratios and the roundings that a formula also reads."""
    return isinstance(value, int) and value >= _LEAST_WIDTH and not _ROUNDING.search(key)


def remark_on_rescaled_widths(tower: BuiltConfig) -> None:
    config = tower.config
    built = {block.unit.d_ff for block in _blocks(tower) if block.role == "dense"}
    for block in _blocks(tower):
        evidence, unit = block.evidence.get("d_ff"), block.unit
        if not (evidence and evidence.key and unit.d_ff and unit.d_model) or block.role != "dense":
            continue
        depth = len(config.keys.path)
        key = evidence.key[depth:]
        written = config.raw(dotted(key)) if evidence.key[:depth] == config.keys.path else None
        if isinstance(written, int) and _is_width(dotted(key), written) and written not in built:
            narrow = unit.gated and unit.d_ff < min(written, _IMPLAUSIBLE_RATIO * unit.d_model)
            config.keys.remark(
                "width-not-as-written",
                key,
                f"{dotted(key)} is {written}, but {tower.model_type} builds a width of "
                f"{unit.d_ff} ({ratio(unit.d_ff, unit.d_model)})",
                f"check that {unit.d_ff} is the width that you meant",
                block.keys_for("d_ff", written) if narrow else None,
                "warning" if narrow else None,
            )


def remark_on_defaulted_widths(tower: BuiltConfig) -> None:
    """A constant default suits only the class's own default d_model."""
    config = tower.config
    for block in _blocks(tower):
        d_model, d_ff, base = block.unit.d_model, block.unit.d_ff, block.evidence["d_model"].key
        if not (block.evidence["d_ff"].defaulted and d_model and d_ff and base):
            continue
        usual = config.defaults.get(tower.family.aliases.get(str(base[-1]), str(base[-1])))
        key = next(iter(block.keys_for("d_ff", d_ff)), "")
        misspelt = any(key in remark.instead for remark in config.keys.problems)
        if (
            _is_width(key, config.defaults.get(key))
            and not misspelt
            and usual not in (None, d_model)
        ):
            config.keys.remark(
                "width-defaulted",
                base,
                f"{key} is missing, so the width is {d_ff} ({ratio(d_ff, d_model)}): "
                f"{tower.model_type}'s default for a {base[-1]} of {usual}",
                f"write {key}, since the default does not follow {base[-1]}",
                block.keys_for("d_ff", _usual_width(block, d_model)),
            )
            return


def _usual_width(block: Block, d_model: int) -> int:
    if block.role != "dense":
        return block.unit.d_ff or 0
    return usual_width(d_model, bool(block.unit.gated))


def remark_on_misspelt_keys(tower: BuiltConfig) -> None:
    config, family, values = tower.config, tower.family, tower.config.keys.values
    known = config.read.union(family.defaults, family.aliases, declared_for(tower.model_type).keys)
    names = frozenset(name for name in config.read if is_about_ffn(name) or fact_named(name))
    for key in (key for key in values if key not in known):
        meant = misspelling_of(key, names)
        if meant and values[key] not in (None, config.raw(meant)):
            message = f"{tower.model_type} does not read {key}, but it does read {meant}"
            config.keys.remark(
                "ignored-key",
                (key,),
                message,
                f"write {meant}",
                {meant: values[key]},
                unknown=(key, None),
            )


def remark_on_ignored_keys(tower: BuiltConfig) -> None:
    config, family, blocks = tower.config, tower.family, _blocks(tower)
    known, values = config.read.union(family.defaults, family.aliases), config.keys.values
    unread = {
        key: values[key] for key in values if key not in known and fact_named(key) in _DISPUTED
    }
    if not (unread and blocks) or any(block.unit.params is None for block in blocks):
        return
    for key, in_effect, instead in chain(
        _depth_disagreements(family.ffns[0], blocks, unread),
        _size_disagreements(blocks, unread),
        _switch_disagreements(family.ffns[0], blocks, unread),
    ):
        # One form of GELU for another changes little, and released configs have such leftovers.
        slight = in_effect.startswith("gelu") and str(unread[key]).startswith("gelu")
        if slight and "gemma" in tower.model_type:
            continue
        config.keys.remark(
            "ignored-key",
            (key,),
            f"{key} is {shown(config.raw(key))}, but {tower.model_type} does not read it, "
            f"and builds {in_effect}",
            f"set {next(iter(instead))} in its place" if instead else "remove it",
            instead,
            "note" if slight else None,
            unknown=(key, None),
        )


def _switch_disagreements(
    main: Recipe, blocks: list[Block], unread: Mapping[str, object]
) -> Iterator[Disagreement]:
    runs = [block.unit.activation for block in blocks]
    for key in _holding("activation", unread):
        named = IN_TRANSFORMERS.get(str(unread.get(key)))
        if named and named not in runs and runs[0] in IN_TRANSFORMERS.values():
            yield key, str(runs[0]), _written_as(main.activation, unread[key])
    bias = unread.get("mlp_bias")
    if isinstance(bias, bool) and all(bool(block.unit.biases) != bias for block in blocks):
        yield "mlp_bias", "no biases" if bias else "biases", _written_as(main.biases, bias)


def _written_as(fact: object, value: object) -> Mapping[str, object]:
    return {fact: value} if isinstance(fact, str) else {}


def _size_disagreements(
    blocks: list[Block], unread: Mapping[str, object]
) -> Iterator[Disagreement]:
    sizes = {k: n for k, v in unread.items() if (n := as_number(v)) and 0 < n <= MAX_WIDTH}
    main, widths = blocks[0], {block.unit.d_ff for block in blocks}
    routed = next((block for block in blocks if block.role == "routed"), None)
    for key in _holding("d_model", sizes) if main.evidence["d_model"].defaulted else ():
        if sizes[key] != main.unit.d_model:
            instead = main.keys_for("d_model", int(sizes[key]))
            yield key, f"a model {main.unit.d_model} wide", instead
    for key in (*_holding("d_ff", sizes), *_holding("ratio", sizes)):
        scale = (main.unit.d_model or 0) if fact_named(key) == "ratio" else 1
        wanted = int(sizes[key] * scale)
        # With experts in every layer, a dense width is a harmless leftover.
        if wanted and wanted not in widths and main.role == "dense":
            yield key, f"a width of {main.unit.d_ff}", main.keys_for("d_ff", wanted)
    if routed is None:
        return
    built: tuple[tuple[str, Fact, int | None, str], ...] = (
        ("expert_d_ff", "d_ff", routed.unit.d_ff, "experts {} wide"),
        ("experts", "experts", routed.per_layer, "{} experts"),
        ("top_k", "top_k", routed.top_k, "top-{} routing"),
    )
    for held, fact, size, words in built:
        for key in _holding(held, sizes):
            if sizes[key] != size and key != "top_k":  # Alone, that is the sampler's.
                yield key, words.format(size), routed.keys_for(fact, int(sizes[key]))


def _depth_disagreements(
    main: Recipe, blocks: list[Block], unread: Mapping[str, object]
) -> Iterator[Disagreement]:
    depth = len({layer for block in blocks for layer in block.layers or ()})
    for key in _holding("layers", unread) if blocks[0].evidence["layers"].defaulted else ():
        if as_number(unread[key]) not in (None, depth):
            yield key, f"{depth} layers", _written_as(main.layers, unread[key])


def _holding(fact: str, keys: Mapping[str, object]) -> list[str]:
    return [key for key in keys if fact_named(key) == fact]
