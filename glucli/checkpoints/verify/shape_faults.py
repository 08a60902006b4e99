"""Say which matrix has the wrong shape, and what most likely caused it."""

from collections.abc import Iterator
from math import prod
from typing import Final

from glucli.checkpoints.banks import Bank
from glucli.checkpoints.blocks import described
from glucli.checkpoints.modules import Module
from glucli.checkpoints.verify.faults import fault, quote
from glucli.ffn.model import Block, Fact, Matrix
from glucli.reading.problems import Problem

RULE: Final = "shape-mismatch"
_CONVERT_AGAIN = "convert the checkpoint again"
EMPTY = (
    "DeepSpeed ZeRO-3 saves such placeholders unless the weights are gathered first: "
    "rebuild the checkpoint with zero_to_fp32.py"
)
_MOST_SLICES = 16
"""Tensor parallelism rarely spans more than two nodes of eight devices."""
_MOST_PADDING = 1024
"""Widths are rounded up to a multiple of at most this, so rounding adds less."""
_ROUNDING_PARTS = 8
"""Nor does it add more than one part in so many of a small width."""
_PADDED_MULTIPLE = 64
"""A width that was padded for a quantizer's groups or tiles is a multiple of this."""


def shape_fault(bank: Bank, block: Block | None, slices: int) -> Problem:
    """Explain a bank that makes no unit, or another unit than `block` declares."""
    for module in bank.modules.values():
        if 0 in module.shape:
            return fault(RULE, "empty", f"{described(module)} is empty", EMPTY)
    wrong = list(_wrong_matrices(bank, block, slices)) if block else []
    if block and wrong:
        return _against_config(bank, block, *wrong[0], lone=len(wrong) == 1)
    if bank.unit.gated is not None:
        biased = [module for module in bank.modules.values() if "bias" in module.names]
        module = next((m for m in biased if not bank.fits_bias(m)), bank.first)
        size = prod(module.tensor("bias").shape) if biased else 0
        what = f"the bias of {described(module)} has {size} values, not one for each output"
        return fault(RULE, "bias", what, f"resize the bias with its matrix, or {_CONVERT_AGAIN}")
    shapes = ", ".join(map(described, bank.modules.values()))
    return fault(RULE, "misfit", f"the shapes of {shapes} make no FFN", _CONVERT_AGAIN)


def remains_fault(bank: Bank, block: Block, slices: int) -> Problem | None:
    """Check what is left of a unit. Which way round it lies can no longer be told."""
    for module, expected in _wrong_matrices(bank, block, slices):
        shape = module.shape
        if len(shape) == 2 and None not in shape and shape[::-1] != expected:
            what = f"{described(module)} should be {list(expected)}"
            advice = f"correct the config, or {_CONVERT_AGAIN}"
            return fault(RULE, block.key_of("d_ff") or "d_ff", what, advice, block.key_of("d_ff"))
    return None


def _wrong_matrices(
    bank: Bank, block: Block, slices: int
) -> Iterator[tuple[Module, tuple[int | None, ...]]]:
    """Yield each module whose shape is not the declared one, with the shape it should have."""
    unit = block.unit
    d_model, d_ff = unit.d_model or 0, (unit.d_ff or 0) // slices
    rows = d_ff * (2 if unit.gated and bank.naming.gate is None else 1)
    shapes: dict[Matrix, tuple[int, int]] = {
        "gate": (d_ff, d_model),
        "up": (rows, d_model),
        "down": (unit.d_out or d_model, d_ff + d_model * bank.naming.shares_down),
    }
    for name, module in bank.modules.items():
        first, second = shapes[name][:: -1 if name in bank.transposed else 1]
        if bank.naming.flattened and len(module.shape) == 2:
            first *= block.per_layer or 1
        stack = (bank.stacked or block.per_layer,) if len(module.shape) == 3 else ()
        expected = (*stack, first, second)
        pairs = zip(module.shape, expected, strict=False)
        if len(module.shape) < 2 or any(size not in (None, wanted) for size, wanted in pairs):
            yield module, expected


def _against_config(
    bank: Bank, block: Block, module: Module, expected: tuple[int | None, ...], *, lone: bool
) -> Problem:
    what = f"{described(module)} should be {list(expected)}"
    if module.shape[:-3:-1] == expected[-2:]:
        advice = f"it is stored transposed: {_CONVERT_AGAIN}, and transpose it"
        return fault(RULE, "transposed", what, advice, block.key_of("d_ff", "d_model"))
    stored, declared = bank.unit, block.unit
    fact: Fact = "d_ff" if stored.d_model in (None, declared.d_model) else "d_model"
    key, have, want = block.key_of(fact), getattr(stored, fact), getattr(declared, fact)
    if lone or not have or have == want:
        advice = f"its unit's matrices don't fit one another: {_CONVERT_AGAIN}"
        return fault(RULE, "misfit", what, advice, key)
    claim = f"the config gives {fact} {want}{quote(block, fact)}"
    if key and not block.evidence[fact].rewrite:  # The key holds this very number.
        claim = f"{key[-1]} is {want}"
    what = f"{claim}, but the weights have {have} ({described(module)})"
    instead = block.keys_for(fact, have)
    return fault(RULE, key or fact, what, _likely_cause(block, fact, have, want), key, instead)


def _likely_cause(block: Block, fact: Fact, have: int, want: int) -> str:
    correct = f"correct the config to give {have}"
    evidence = block.evidence.get(fact)
    if fact == "d_model":
        return f"this config is likely another model's: find the right one, or {correct}"
    if evidence and evidence.defaulted:
        return f"the config leaves the width at its class's default: {correct}"
    slice_ = f"they are one of {want // have} tensor-parallel slices, to be merged"
    if block.unit.gated:
        conventions = {
            (2, 1): "the config counts gate and up together, as OLMo and Qwen 1 do",
            (3, 1): "the config counts all three matrices, as GPT-NeoX does",
            (3, 2): "the config has the width before the two-thirds rule",
            (1, 2): "the config halves a width that was already one matrix's",
        }
        for (times, parts), cause in conventions.items():
            if want * parts == have * times:
                return f"likely {cause}: {correct}" + (f"; or {slice_}" if parts == 1 else "")
        if 0 < have - want * 2 // 3 < min(_MOST_PADDING, want // _ROUNDING_PARTS):
            return f"likely {conventions[3, 2]}: {correct}"
    if want % have == 0 and want // have <= _MOST_SLICES:
        return f"if the weights are whole, {correct}; but likely {slice_}"
    if evidence and evidence.key and want % have == 0:
        return f"likely a converter wrote its class's default width: {correct}"
    if 0 < have - want < _MOST_PADDING and have % _PADDED_MULTIPLE == 0:
        return f"the weights were likely padded, as is done before quantizing: {correct}"
    return f"the weights were pruned or resized, or are another model's: {correct}"
