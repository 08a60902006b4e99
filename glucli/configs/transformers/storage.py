"""What a transformers or MLX config says about how its weights are stored."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from glucli.configs.keys import Keys, as_number
from glucli.ffn.dtypes import dtype_spelt
from glucli.ffn.targets import Target
from glucli.limits import MAX_WIDTH
from glucli.reading.reading import Reading

_SECTIONS = ("quantization_config", "quantization", "compression_config")
_SKIP_LISTS = (
    "modules_to_not_convert",
    "ignore",
    "llm_int8_skip_modules",
    "ignored_layers",
    "exclude_modules",
)
_FP8_BLOCK = [128, 128]
_FLOAT_GROUPS = {(4, 16): "nvfp4", (4, 32): "mxfp4", (8, 32): "mxfp8"}
"""Bits and group size, to the scheme."""


def with_storage(reading: Reading, configs: Sequence[Keys]) -> Reading:
    """Add the dtype and the quantization, each from the first of `configs` that states it."""
    stated = ((k, name) for k in configs for name in ("dtype", "torch_dtype") if name in k)
    for keys, name in stated:
        if dtype := dtype_spelt(str(keys.raw(name))):
            reading = replace(reading, dtype=dtype, dtype_key=(*keys.path, name))
            break
    sections = (keys.section(name) for keys in configs for name in _SECTIONS if name in keys)
    section = next((section for section in sections if section.values), None)
    if section is None:
        return reading
    lists = (value for value in map(section.raw, _SKIP_LISTS) if isinstance(value, list))
    skips = tuple(str(pattern) for patterns in lists for pattern in patterns)
    return replace(reading, quantized=True, quant_skips=skips, target=_target(section))


def _target(q: Keys) -> Target:
    """Name a scheme only where its constraints on a width really apply."""
    method = str(q.raw("quant_method") or "").lower()
    group = _group(q.raw("group_size", "q_group_size"))
    if isinstance(groups := q.raw("config_groups"), Mapping):
        targets = {_compressed(q.section("config_groups", name, "weights")) for name in groups}
        return targets.pop() if len(targets) == 1 else Target()
    if method in ("gptq", "awq"):
        return Target(quant=method, group_size=group)
    if not method and "bits" in q and q.raw("mode") in (None, "affine"):
        return Target(quant="mlx-4bit", group_size=group) if q.raw("bits") == 4 else Target()
    if method == "fp8" and q.raw("weight_block_size") == _FP8_BLOCK:
        return Target(quant="fp8-block")
    if q.raw("load_in_4bit") is True:
        return Target(quant="nf4")
    names = {method, str(q.raw("mode")), str(q.raw("quant_algo")).lower()}
    return Target(quant=next((name for name in _FLOAT_GROUPS.values() if name in names), None))


def _compressed(weights: Keys) -> Target:
    """Read one group of compressed-tensors, whose grouped integers are laid out as GPTQ's are."""
    bits, group = _group(weights.raw("num_bits")), _group(weights.raw("group_size"))
    if weights.raw("type") == "int":
        return Target(quant="gptq", group_size=group) if group else Target()
    if weights.raw("block_structure") == _FP8_BLOCK:
        return Target(quant="fp8-block")
    return Target(quant=_FLOAT_GROUPS.get((bits or 0, group or 0)))


def _group(value: object) -> int | None:
    """Return a group size, where -1 is a whole row."""
    number = as_number(value)
    return number if isinstance(number, int) and (number == -1 or 0 < number <= MAX_WIDTH) else None
