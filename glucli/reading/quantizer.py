"""What a config says about its quantization, whoever's conventions the rest of it follows."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from glucli.ffn.quantization import FORMATS, Packing
from glucli.ffn.targets import Target
from glucli.formats.text.document import Document
from glucli.limits import MAX_WIDTH

Section = Mapping[str, Any]
UNSTATED = Packing(FORMATS["unknown"])

_Size = Annotated[int, Meta(gt=0, le=MAX_WIDTH)]
_GroupSize = Annotated[int, Meta(ge=-1, le=MAX_WIDTH)]
_TELLTALE_KEYS = {
    "quant_algo": "modelopt",
    "w_bit": "awq",
    "desc_act": "gptq",
    "damp_percent": "gptq",
}
"""To the method, in the files that were written before there was a quant_method."""
_GROUP_KEYS = ("group_size", "q_group_size")
_NAMED = {name: each for each in FORMATS.values() for name in each.config_names}
_SKIP_LISTS = "modules_to_not_convert ignore llm_int8_skip_modules ignored_layers exclude_modules"
_FLOAT_GROUPS = {(4, 16): "nvfp4", (4, 32): "mxfp4", (8, 32): "mxfp8"}
"""Bits and group size, to the format."""


class Quantizer(Struct, frozen=True):
    packing: Packing = UNSTATED
    skips: tuple[str, ...] = ()
    """The patterns of the modules that are left unquantized."""
    exceptions: Mapping[str, Packing] = {}
    """By module, as MLX lists them."""
    section: Section = {}
    """What it was read from."""
    overruled: Section = {}
    """The quantizer's own file, where the config has a section too. Its own loader prefers it."""

    @property
    def method(self) -> str:
        return _method(self.section)

    @property
    def has_groups(self) -> bool:
        """Scales are shared along a row, so it matters where the row is cut."""
        packings = (self.packing, *_groups(self.section))
        grouped = any(each.block or (each.group_size or 0) > 0 for each in packings)
        return grouped or _has_senseless_groups(self.section)

    def gptq_faults(self) -> Iterator[tuple[str, str]]:
        """Yield each key of a GPTQ section whose value vLLM 0.36 has no kernel for, and why."""
        if self.method != "gptq":
            return
        if self.packing.bits not in (None, 4, 8):
            yield "bits", f"has {self.packing.bits} bits, not 4 or 8"
        if _typed(self.section, bool, "sym") is False:
            yield "sym", "is not symmetric"
        if _typed(self.section, bool, "desc_act") and self.packing.group_size != -1:
            yield "desc_act", "has desc_act with more than one group a row"


def quantizer_in(
    *configs: Section, own_file: Document | None = None, saved: bool = False
) -> Quantizer | None:
    """Read the first config that has a quantizer's section, or else the quantizer's own file.

    MLX's name for the section is one that training configs use for their plans. So it counts
    only with a model type, or in a config that was `saved` with weights.
    """
    mlx = ("quantization",) if saved or "model_type" in configs[0] else ()
    names = (*mlx, "quantization_config", "compression_config")
    own = own_file and _own_section(own_file)
    sections = (*(config.get(name) for config in configs for name in names), own)
    section = next((each for each in sections if each and isinstance(each, Mapping)), None)
    if section is None:
        return None
    overruled = own if own is not section and isinstance(own, Mapping) else {}
    lists = (_typed(section, list, key) or () for key in _SKIP_LISTS.split())
    skips = tuple(each for patterns in lists for each in patterns if isinstance(each, str))
    exceptions = {key: _packing(sub) for key, sub in section.items() if isinstance(sub, Mapping)}
    return Quantizer(_packing(section), skips, exceptions, section, overruled)


def _own_section(file: Document) -> object:
    """ModelOpt nests its settings. Of the quantizers with a file, only GPTQ's say just `bits`."""
    if "bits" in file.data and not _method(file.data):
        return {**file.data, "quant_method": "gptq"}
    return file.data.get("quantization") or file.data


def target_of(packing: Packing | None) -> Target:
    if not (packing and (scheme := packing.scheme)):
        return Target()
    return Target(quant=scheme.name, group_size=packing.group_size if scheme.group_sizes else None)


def _method(section: Section) -> str:
    implied = (method for key, method in _TELLTALE_KEYS.items() if key in section)
    return _word(section, "quant_method") or next(implied, "")


def _word(section: Section, key: str) -> str:
    return str(_typed(section, str, key) or "").lower()


def _groups(section: Section) -> list[Packing]:
    groups = _typed(section, dict[str, dict[str, Any]], "config_groups") or {}
    return [_compressed(_typed(group, dict, "weights") or {}) for group in groups.values()]


def _has_senseless_groups(section: Section) -> bool:
    """The format's default must not stand in for a size that is written but can't be read."""
    written = any(section.get(key) is not None for key in _GROUP_KEYS)
    return written and _typed(section, _GroupSize, *_GROUP_KEYS) is None


def _packing(section: Section) -> Packing:
    if _has_senseless_groups(section):
        return UNSTATED
    if found := _groups(section):
        return found[0] if len(set(map(target_of, found))) == 1 else UNSTATED
    method, mode = _method(section), _word(section, "mode")
    formats = _word(section, "checkpoint_format"), _word(section, "format")
    names = (*formats, method, mode, _word(section, "quant_algo"))
    bits = _typed(section, _Size, "bits", "w_bit")
    if _typed(section, bool, "load_in_4bit"):
        return Packing(FORMATS["bnb-4bit"], 4)
    mlx = bits and not method and mode in ("", "affine")
    unnamed = FORMATS["mlx" if mlx else "unknown"]
    return Packing(
        next((_NAMED[name] for name in names if name in _NAMED), unnamed),
        bits,
        _typed(section, _GroupSize, *_GROUP_KEYS) or None,
        _typed(section, tuple[_Size, _Size], "weight_block_size"),
    )


def _compressed(weights: Section) -> Packing:
    """Read one group of compressed-tensors."""
    bits, group = _typed(weights, _Size, "num_bits"), _typed(weights, _Size, "group_size")
    block = _typed(weights, tuple[_Size, _Size], "block_structure")
    floats = "ct-fp8" if block else _FLOAT_GROUPS.get((bits, group), "unknown")
    return Packing(
        FORMATS["ct-int" if weights.get("type") == "int" else floats], bits, group, block
    )


def _typed(section: Section, kind: Any, *keys: str) -> Any:
    """Return the first key's value, also when it is quoted, or None if it is of no such type."""
    value = next((section[key] for key in keys if key in section), None)
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        return None
