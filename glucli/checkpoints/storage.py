"""What a checkpoint's number formats mean for a reading: its dtype, and its deployment target."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from glucli.checkpoints.blocks import PlacedBank
from glucli.checkpoints.packing import Layout
from glucli.ffn.dtypes import dtype_spelt
from glucli.ffn.targets import Target
from glucli.sources.source import Source

_TARGETS = {
    "AWQ 4-bit": "awq",
    "FP8 block": "fp8-block",
    "MLX 4-bit": "mlx-4bit",
    "MXFP4": "mxfp4",
    "NVFP4": "nvfp4",
    "bitsandbytes NF4": "nf4",
    **{f"GPTQ {bits}-bit": "gptq" for bits in (2, 3, 4, 8)},
    **{name: name.lower() for name in ("Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "Q4_0", "Q8_0")},
}


def quantizer_settings(source: Source) -> Mapping[str, Any]:
    config = source.config.data if source.config else {}
    side = source.quantization_config.data if source.quantization_config else {}
    found = (config.get("quantization"), config.get("quantization_config"), side)
    return next((settings for settings in found if isinstance(settings, Mapping)), {})


def usual_layout(banks: Iterable[PlacedBank]) -> Layout | None:
    """Return the layout that most FFN matrices have; a packed one if any is."""
    counts: Counter[str] = Counter()
    examples = {}
    for placed in banks:
        for module in placed.bank.modules.values():
            counts[module.layout.label] += placed.bank.count * len(placed.run.heads)
            examples[module.layout.label] = module.layout
    return max(examples.values(), key=lambda x: (bool(x.packing), counts[x.label]), default=None)


def dtype_of(layout: Layout | None) -> str | None:
    return dtype_spelt(layout.label) if layout and not layout.packing else None


def target_of(layout: Layout | None) -> Target:
    if layout is None or layout.packing is None or layout.label not in _TARGETS:
        return Target()
    quant, packing = _TARGETS[layout.label], layout.packing
    if packing.block and packing.block != (128, 128):
        return Target()
    return Target(quant=quant, group_size=packing.group_size if "-bit" in layout.label else None)
