"""Number formats that a family's activations don't fit."""

from collections.abc import Iterator

from glucli.reading.reading import Severity
from glucli.rules.rule import Problem, rule
from glucli.rules.subject import Subject

_OVERFLOWS: dict[str, tuple[str, Severity]] = {
    "gemma3": ("Gemma 3", "warning"),
    "gemma4": ("Gemma 4", "note"),  # Reports conflict.
    "t5": ("T5", "note"),  # transformers keeps the down matrix in float32.
    "mt5": ("mT5", "note"),
}


@rule("fp16-overflow-risk", severity="warning")
def fp16_overflow_risk(subject: Subject) -> Iterator[Problem]:
    """The model is set to float16, in a family whose activations outgrow it.

    ## Why it matters
    float16 ends at 65504. Models trained in bfloat16 never had to stay below that, and Gemma 3
    does not: its activations become infinite and its output empty or NaN. T5 and mT5 overflow
    in the down projection, which transformers keeps in float32 but other runtimes may not, and
    reports on Gemma 4 conflict; those get a note.

    ## How to fix it
    Use bfloat16, or float32 on a device without it. `glu probe` measures each layer's largest
    activation on your own text.
    """
    declared = subject.declared
    if declared is None or declared.dtype != "float16":
        return
    if known := _OVERFLOWS.get((declared.family or "").removesuffix("_text")):
        title, severity = known
        key, _ = declared.settings.get("dtype", ((), None))
        yield Problem(
            f"{title}'s activations can exceed 65504, the largest float16",
            "run it in bfloat16 or float32",
            at=subject.locate(key),
            severity=severity,
        )
