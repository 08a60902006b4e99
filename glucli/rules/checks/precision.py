"""Number formats that a family's activations don't fit."""

from collections.abc import Iterator

from glucli.ffn.traits import traits_of
from glucli.reading.problems import Problem
from glucli.rules.rule import rule
from glucli.rules.subject import Subject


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
    if (traits := traits_of(declared.family)).overflows_float16:
        yield Problem(
            f"{traits.title}'s activations can exceed 65504, the largest float16",
            "run it in bfloat16 or float32",
            declared.dtype_key,
            severity=None if traits.overflows_float16 == "always" else "note",
        )
