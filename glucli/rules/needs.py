"""Rules that stay silent until they are given something, which a clean result should admit."""

from glucli.rules.subject import Subject

_RULES_BY_NEED = {
    "--tp": ("tp-indivisible",),
    "--ep": ("ep-indivisible",),
    "--quant": ("quant-fallback", "quant-indivisible", "quant-padded"),
    "a budget": ("budget-exceeded",),
    "a checkpoint": (
        "layer-count-mismatch",
        "lora-target-missed",
        "missing-tensor",
        "shape-mismatch",
        "unexpected-tensor",
        "variant-mismatch",
    ),
}


def unmet_needs(subject: Subject) -> dict[str, str]:
    """Map each rule that can't fire on this subject to what it lacks."""
    given = {
        "--tp": subject.target.tp,
        "--ep": subject.target.ep,
        "--quant": subject.target.quant,
        "a budget": subject.budget,
        "a checkpoint": subject.stored,
    }
    return {
        rule: need for need, rules in _RULES_BY_NEED.items() if not given[need] for rule in rules
    }
