"""Values that a framework refuses, ignores or reads otherwise than their author meant.

Only a config's reader knows which keys its framework reads, so it notices all of these.
"""

from glucli.rules.rule import reader_rule
from glucli.rules.subject import Subject


@reader_rule("invalid-value", severity="error", by_framework=True)
def invalid_value() -> None:
    """A size or count that the model reads is not a positive whole number.

    ## Why it matters
    8d/3 is seldom whole, so a computed width easily ends up as `2730.67`, and a template
    easily writes `"4096"` or `4096.0`. transformers refuses all three, and accepts a width of
    0, which builds an empty FFN. glu reads a number typed as text as it was meant, and reports
    it only where the framework itself would refuse it.

    ## How to fix it
    Write a plain integer. `glu size --d N` gives an aligned width.
    """


@reader_rule("activation-unknown", severity="error", by_framework=True)
def activation_unknown() -> None:
    """The framework has no activation of this name.

    ## Why it matters
    transformers looks the name up as written, so `swiglu`, `geglu` and `SiLU` all raise a
    KeyError. SwiGLU is a structure and not an activation: the model class decides whether
    there is a gate, and the key names only the function applied to it. Each trainer has a list
    of its own. In an in-house config this is a note, since your code may know the name.

    ## How to fix it
    Write the framework's name for the function: in transformers, `silu` for SwiGLU and `gelu`
    or `gelu_pytorch_tanh` for GeGLU, in a model type that has a gate.
    """


@reader_rule("activation-mismatch", severity="warning")
def activation_mismatch() -> None:
    """The activation keys contradict each other, or the function the family was trained with.

    ## Why it matters
    A T5 config states its FFN twice. transformers obeys `is_gated_act` and `dense_act_fn`,
    while other runtimes read `feed_forward_proj`, so they build different models from one file.
    Gemma was trained with the tanh form of GELU; the exact form loads without complaint and
    shifts every output a little. Where transformers corrects the value itself, this is a note.

    ## How to fix it
    Make the keys agree. For Gemma, write `gelu_pytorch_tanh`.
    """


@reader_rule("ignored-key", severity="warning", by_framework=True)
def ignored_key() -> None:
    """An FFN key that this model never reads differs from the value in effect.

    ## Why it matters
    Configs accept any key. GPT-2 takes its width from `n_inner`, so `intermediate_size: 2048`
    is stored, saved again and never used: the file describes one model and builds another.
    The same goes for a misspelt key, such as `intermediate_sise`. A redundant key that agrees with
    the real value is not reported.

    ## How to fix it
    Move the value to the key that the model reads, or delete it.
    """


def _confirmed_by_weights(subject: Subject) -> bool:
    declared, stored = (
        {block.unit.d_ff for _, block in reading.model.blocks()}
        if reading and reading.model
        else set()
        for reading in (subject.declared, subject.stored)
    )
    return bool(stored) and declared == stored


@reader_rule("width-defaulted", severity="warning", unless=_confirmed_by_weights, by_framework=True)
def width_defaulted() -> None:
    """The config sets d_model but leaves the FFN width at a default meant for another size.

    ## Why it matters
    Most config classes default to a constant, the width of one released model. A GPT-NeoX
    config with `hidden_size: 768` and no `intermediate_size` gets the 20B model's 24576, which
    is 32d. Defaults that follow d_model, and widths that the weights confirm, are not reported.

    ## How to fix it
    Write the width. `glu size --d N` proposes one.
    """


@reader_rule("width-not-as-written", severity="note", by_framework=True)
def width_not_as_written() -> None:
    """The framework builds another width than the number in the file.

    ## Why it matters
    With a gated activation, GPT-NeoX builds a third of `intermediate_size`; OLMo and the first
    Qwen build half of their key. A width copied from another framework's config then trains a
    much smaller model, and nothing fails. This is a warning when the gated width that results
    is below 1.5d, which is seldom meant.

    ## How to fix it
    Write the number that gives the width you want. `glu size --d N --framework NAME` prints
    the lines in that framework's convention.
    """
