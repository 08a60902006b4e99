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


@rule("expert-groups-invalid", severity="error", by_framework=True)
def expert_groups_invalid(subject: Subject) -> Iterator[Problem]:
    """The routing groups don't suit the experts, or the experts that each token needs.

    ## Why it matters
    Grouped routing, as in DeepSeek-V3, views the E scores as [groups, E / groups], keeps the
    best groups and picks experts within them. The view fails unless the groups divide E, and
    the choice fails if it asks for more groups than exist. Most families score a group by its
    two best experts, and fail on a group of one. If the chosen groups hold fewer experts than
    top-k, nothing fails: the router makes up the number from groups that it ruled out.

    ## How to fix it
    Use a number of groups that divides the routed experts and leaves at least two in each.
    Choose at most that many groups, and enough to hold top-k experts.
    """
    for block, experts in _routed(subject):
        if block.routing.groups:
            yield from _group_sizes(subject, block, experts, block.routing.groups)
            yield from _chosen_groups(subject, block, experts, block.routing.groups)


def _group_sizes(subject: Subject, block: Block, experts: int, groups: int) -> Iterator[Problem]:
    declared, least = subject.declared, 1
    if declared and declared.origin in ("maxtext", "transformers"):
        least = 1 if traits_of(declared.family).groups_scored_by_best else 2
    if experts % groups:
        message = f"{plural(experts, 'routed expert')} can't be split into {groups} equal groups"
    elif groups > 1 and experts // groups < least:
        message = f"each of the {groups} groups has one expert, but is scored by its best two"
    else:
        return
    fitting = [count for count in range(1, min(experts // least, 256) + 1) if experts % count == 0]
    advice = f"use {listed(fitting or [1], 'or')} groups"
    yield Problem(message, advice, block.key_of("groups", "experts"))


def _chosen_groups(subject: Subject, block: Block, experts: int, groups: int) -> Iterator[Problem]:
    chosen, top_k = block.routing.groups_chosen, block.top_k or 0
    # In-house code may skip the grouping when there is one group.
    if not chosen or (groups == 1 and subject.declared and subject.declared.origin == "in-house"):
        return
    at, size = block.key_of("groups_chosen", "groups", "top_k"), experts // groups
    if chosen > groups:
        exist = "is one" if groups == 1 else f"are {groups}"
        message = f"the router chooses {chosen} groups of experts, but there {exist}"
        yield Problem(message, f"choose at most {groups}", at)
    elif experts % groups == 0 and chosen * size < top_k <= experts:
        yield Problem(
            f"each token is routed to {top_k} experts, but only {chosen * size} are in the "
            f"{plural(chosen, 'group')} that the router chooses",
            f"choose at least {-(-top_k // size)} groups, or route to at most {chosen * size}",
            at,
        )


@rule("router-untrainable", severity="warning", by_framework=True)
def router_untrainable(subject: Subject) -> Iterator[Problem]:
    """Each token goes to one expert, whose weight is renormalised to 1.

    ## Why it matters
    A router learns through the weights that it puts on its experts' outputs. One score divided
    by itself is always 1, so the model's loss gives the router no gradient, and only a
    balancing loss moves it. Training runs without complaint, though Megatron refuses to start.
    Beside trained weights this is a note.

    ## How to fix it
    Turn the renormalising off (`norm_topk_prob: false`, or `--moe-router-pre-softmax` in
    Megatron), or route each token to two experts.
    """
    for block, experts in _routed(subject):
        if block.top_k == 1 and experts > 1 and block.routing.renormalised:
            key = block.key_of("renormalised")
            switch = f", or change {key[-1]}" if key else ", or weigh it by its raw score"
            yield Problem(
                "each token's one expert always gets a weight of 1, so the router can't learn",
                f"route each token to 2 experts{switch}",
                block.key_of("renormalised", "top_k", "experts"),
                severity="note" if subject.trained else None,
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
