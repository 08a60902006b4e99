"""Values with which a model builds, and then fails when it runs."""

from collections.abc import Iterator

from glucli.ffn.model import Block
from glucli.ffn.traits import traits_of
from glucli.reading.problems import Problem
from glucli.rules.rule import rule
from glucli.rules.subject import Subject
from glucli.wording import listed, plural


@rule("top-k-exceeds-experts", severity="error")
def top_k_exceeds_experts(subject: Subject) -> Iterator[Problem]:
    """Each token is sent to more experts than a layer has.

    ## Why it matters
    The model builds, and fails on its first forward pass, when the router takes the top k of
    fewer than k scores. It often follows from cutting the experts down for a small test run
    while top-k keeps its default.

    ## How to fix it
    Lower the experts per token, or raise the number of routed experts. Shared experts run for
    every token and count towards neither.
    """
    for block, experts in _routed(subject):
        if block.top_k is not None and block.top_k > experts:
            yield Problem(
                f"each token is routed to {block.top_k} experts, but a layer has {experts}",
                f"route to at most {experts}, or add experts",
                at=block.key_of("top_k", "experts"),
                instead=subject.rewrite(block, "top_k", experts),
            )


@rule("expert-groups-invalid", severity="error")
def expert_groups_invalid(subject: Subject) -> Iterator[Problem]:
    """The experts can't be split into the routing groups, or too many groups are chosen.

    ## Why it matters
    Grouped routing, as in DeepSeek-V3, views the E scores as [groups, E / groups], keeps the
    best groups and picks experts within them. The view fails unless the groups divide E, and
    the choice fails if it asks for more groups than exist.

    ## How to fix it
    Use a number of groups that divides the routed experts, and choose at most that many.
    """
    for block, experts in _routed(subject):
        groups, chosen = block.routing.groups or 1, block.routing.groups_chosen or 1
        if experts % groups:
            fitting = (count for count in range(1, min(experts, 256) + 1) if experts % count == 0)
            yield Problem(
                f"{plural(experts, 'routed expert')} can't be split into {groups} equal groups",
                f"use {listed(fitting, 'or')} groups",
                at=block.key_of("groups", "experts"),
            )
        if 1 < groups < chosen:
            yield Problem(
                f"the router chooses {chosen} groups of experts, but there are {groups}",
                f"choose at most {groups}",
                at=block.key_of("groups_chosen", "groups"),
            )


def _routed(subject: Subject) -> Iterator[tuple[Block, int]]:
    for _, block in subject.blocks():
        if block.role == "routed" and block.per_layer:
            yield block, block.per_layer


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
