"""Notice where a config's keys do not do what they seem to."""

import re
from collections.abc import Iterator, Mapping
from itertools import chain

from glucli.configs.keys import as_number, dotted, shown
from glucli.configs.transformers.activations import ACTIVATIONS
from glucli.configs.transformers.family import Recipe
from glucli.configs.transformers.stacks import BuiltConfig
from glucli.ffn.model import Block, Fact
from glucli.ffn.sizing import usual_width
from glucli.limits import MAX_WIDTH
from glucli.wording import ratio

Disagreement = tuple[str, str, Mapping[str, object]]
"""An unread key that no block agrees with, what is built, and what to write in its place."""

_WIDTH_KEYS = ("intermediate_size", "ffn_hidden_size", "ffn_dim", "d_ff", "n_inner", "mlp_dim")
_RATIO_KEYS = ("expansion_ratio", "mlp_ratio")
_ACTIVATION_KEYS = ("hidden_act", "hidden_activation", "activation_function")
_ROUTING_KEYS: dict[str, Fact] = {
    "moe_intermediate_size": "d_ff",
    "num_experts": "experts",
    "num_local_experts": "experts",
    "n_routed_experts": "experts",
    "num_experts_per_tok": "top_k",
}
_D_MODEL_KEYS = ("hidden_size", "d_model", "n_embd", "dim", "embed_dim")
_FFN_KEYS = (
    *_D_MODEL_KEYS,
    *_WIDTH_KEYS,
    *_RATIO_KEYS,
    *_ACTIVATION_KEYS,
    *_ROUTING_KEYS,
    "mlp_bias",
)
_LEAST_WIDTH = 32
_ROUNDING = re.compile("multiple|divisor")
_IMPLAUSIBLE_RATIO = 1.5


def _blocks(tower: BuiltConfig) -> list[Block]:
    return [block for stack in tower.stacks if stack.kind != "mtp" for block in stack.blocks]


def _is_width(key: str, value: object) -> bool:
    """Tell a width from the ratios and the roundings that a formula also reads."""
    return isinstance(value, int) and value >= _LEAST_WIDTH and not _ROUNDING.search(key)


def _keys_for(block: Block, fact: Fact, wanted: int) -> Mapping[str, object]:
    """Return what to write for the block to have another value of the fact."""
    evidence = block.evidence.get(fact)
    if evidence and evidence.rewrite:
        return evidence.rewrite(wanted)
    return {str(evidence.key[-1]): wanted} if evidence and evidence.key else {}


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
                _keys_for(block, "d_ff", written) if narrow else None,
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
        key = next(iter(_keys_for(block, "d_ff", d_ff)), "")
        misspelt = any(key in remark.instead for remark in config.keys.remarks)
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
                _keys_for(block, "d_ff", _usual_width(block, d_model)),
            )
            return


def _usual_width(block: Block, d_model: int) -> int:
    if block.role != "dense":
        return block.unit.d_ff or 0
    return usual_width(d_model, bool(block.unit.gated))


def remark_on_ignored_keys(tower: BuiltConfig) -> None:
    config, family, blocks = tower.config, tower.family, _blocks(tower)
    known, values = config.read.union(family.defaults, family.aliases), config.keys.values
    unread = {key: values[key] for key in _FFN_KEYS if key in values and key not in known}
    if not (unread and blocks) or any(block.unit.params is None for block in blocks):
        return
    for key, in_effect, instead in chain(
        _size_disagreements(blocks, unread), _switch_disagreements(family.ffns[0], blocks, unread)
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
        )


def _switch_disagreements(
    main: Recipe, blocks: list[Block], unread: Mapping[str, object]
) -> Iterator[Disagreement]:
    runs = [block.unit.activation for block in blocks]
    for key in _ACTIVATION_KEYS:
        named = ACTIVATIONS.get(str(unread.get(key)))
        if named and named not in runs and runs[0] in ACTIVATIONS.values():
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
    for key in _D_MODEL_KEYS if main.evidence["d_model"].defaulted else ():
        if key in sizes and sizes[key] != main.unit.d_model:
            instead = _keys_for(main, "d_model", int(sizes[key]))
            yield key, f"a model {main.unit.d_model} wide", instead
    for key in (*_WIDTH_KEYS, *_RATIO_KEYS):
        scale = (main.unit.d_model or 0) if key in _RATIO_KEYS else 1
        wanted = int(sizes.get(key, 0) * scale)
        # With experts in every layer, a dense width is a harmless leftover.
        if wanted and wanted not in widths and main.role == "dense":
            yield key, f"a width of {main.unit.d_ff}", _keys_for(main, "d_ff", wanted)
    if routed is None:
        return
    built = {"d_ff": routed.unit.d_ff, "experts": routed.per_layer, "top_k": routed.top_k}
    words = {"d_ff": "experts {} wide", "experts": "{} experts", "top_k": "top-{} routing"}
    for key, fact in _ROUTING_KEYS.items():
        if key in sizes and sizes[key] != built[fact]:
            yield key, words[fact].format(built[fact]), _keys_for(routed, fact, int(sizes[key]))
