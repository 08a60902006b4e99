"""The attention heads of a stack, which tensor parallelism must be able to split."""

from collections.abc import Callable, Mapping
from functools import cache

from msgspec.structs import replace

from glucli.configs.transformers.blocks import BlockBuilder
from glucli.configs.transformers.config import Config
from glucli.configs.transformers.head_table import HEADS, KV_VARIES, ROWS
from glucli.configs.transformers.registry import family_named
from glucli.configs.transformers.stacks import BuiltConfig
from glucli.ffn.model import Heads, Stack


def falcon_kv_heads(c: Config) -> int:
    if c.flag("new_decoder_architecture"):
        return c.get("num_kv_heads") or c[HEADS]
    return 1 if c.flag("multi_query") else c[HEADS]


def bigcode_kv_heads(c: Config) -> int:
    return 1 if c.flag("multi_query") else c["n_head"]


_KV_FORMULAS: Mapping[str, Callable[[Config], int]] = {
    "chatglm": lambda c: c["multi_query_group_num" if c.flag("multi_query_attention") else HEADS],
    "dbrx": lambda c: c["attn_config.kv_n_heads"],
    "falcon": falcon_kv_heads,
    "gpt_bigcode": bigcode_kv_heads,
}
_FORMULA_DEFAULTS = {"attn_config.kv_n_heads": 1, "multi_query": True}


@cache
def head_keys(model_type: str, stack: str = "") -> tuple[dict[str, int | None], dict[str, str]]:
    """Return the keys of the heads and key-value heads with their defaults, and their aliases."""
    for (only, *keys), text in ROWS.items():
        if only in ("", stack) and model_type in text and model_type in (words := text.split()):
            start = next(w for w in words[words.index(model_type) :: -1] if w[0].isdigit())
            names = [key.split("|") for key in keys]
            counts = zip(names, (*start.split("/"), "0"), strict=False)
            aliases = {alias: name[-1] for name in names for alias in name[:-1]}
            return {name[-1]: int(count) or None for name, count in counts}, aliases
    return {}, {}


def with_heads(stack: Stack, name: str, tower: BuiltConfig, *, custom: bool) -> Stack:
    """Add the counts that are certain. `name` is the one that its family gives the stack."""
    own, config = family_named(tower.model_type), tower.config
    defaults, aliases = head_keys(tower.model_type, name)
    if not (defaults and own and own.ffns is tower.family.ffns):
        return stack
    # Custom code, or an enclosing config that fills this one in, may have other defaults.
    usual = not custom and config.keys.values and tower.family.defaults == own.defaults
    builder = BlockBuilder(config.quiet(defaults | _FORMULA_DEFAULTS, aliases))

    def count(formula: Callable[[Config], int] | None) -> Heads | None:
        found = builder.single(formula) if formula else None
        guessed = any(key is None for key, _ in builder.config.trace.seen.values())
        return Heads(*found) if found and (usual or not guessed) else None

    key, *kv = defaults
    if tower.model_type in KV_VARIES:
        return replace(stack, heads=count(lambda c: c[key]))
    kv_heads = (lambda c: c.get(kv[0]) or c[key]) if kv else _KV_FORMULAS.get(tower.model_type)
    return replace(stack, heads=count(lambda c: c[key]), kv_heads=count(kv_heads))
