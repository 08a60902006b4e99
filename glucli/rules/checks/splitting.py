"""Rules about splitting a model over ranks. Each needs a target, given or declared."""

import re
from collections.abc import Iterator
from itertools import product
from math import lcm

from glucli.ffn.model import Stack
from glucli.formats.text.unresolved import Unresolved
from glucli.reading.problems import Problem
from glucli.rules.deployability import (
    Adviser,
    Count,
    counts,
    keys_beside,
    misses,
    split_stacks,
    uneven_counts,
)
from glucli.rules.rule import rule
from glucli.rules.subject import Subject
from glucli.rules.unchecked import Unchecked
from glucli.wording import listed

_COUNTED = {
    "heads": "{} attention heads",
    "kv_heads": "{} key-value heads",
    "experts": "{} experts",
    "d_model": "the {} channels of d_model",
    "vocabulary": "the {} tokens of the vocabulary, once padded,",
}
_KV_KEY = re.compile(r"(?i)(kv|key.value|local|gqa).(n.)?(heads?|groups)$|heads?.kv$|query.groups$")
_HEADS_KEY = re.compile(r"(?i)(^|n|num|attention).?heads?$")
_EXPERTS_KEY = re.compile(r"(?i)expert|moe")


@rule("tp-indivisible", severity="error", needs="--tp", reads=("d_ff",), by_framework=True)
def tp_indivisible(subject: Subject) -> Iterator[Problem | Unchecked]:
    """The tensor-parallel size does not divide a width, or the attention heads.

    ## Why it matters
    Each rank takes an equal share of gate's and up's rows, of down's columns and of the
    attention heads, and every engine refuses a model that does not divide. Key-value heads must
    divide too, unless there are fewer of them than ranks and the engine copies each to an equal
    number of ranks. Routed experts are cut by each engine's own rule. GPT-NeoX deals them out
    whole, so there the ranks must divide their number. vLLM also splits the vocabulary.

    ## How to fix it
    Use ranks from the message: the whole model loads on each of them. Or, before training, make
    the size a multiple of the ranks. After it, a width can be padded with zero channels.
    """
    adviser = Adviser(subject)
    for miss in misses(subject):
        if miss.is_split:
            yield adviser.problem(miss, miss.need.consequence)
    for tp, uneven in uneven_counts(subject, subject.constraints):
        # The heads set the other sizes of attention, so together they are one cause.
        attention = [count for count in uneven if count.what in ("heads", "kv_heads", "d_model")]
        for cause in filter(None, [attention, *([c] for c in uneven if c not in attention)]):
            yield _uneven(subject, adviser, cause, tp)
    if any(tp > 1 for tp in subject.asked.tp):
        for stack in split_stacks(subject):
            yield from _unknown_counts(subject, stack)
            yield from _unknown_vocabulary(subject, stack)
        if subject.reading and subject.reading.quantized and not subject.has("--quant"):
            why = "what this quantization asks of each rank is unknown"
            how, grouped = (
                "name a scheme like it with --quant",
                subject.reading.quantizer.has_groups,
            )
            yield Unchecked("--tp", why, how, severity=None if grouped else "note")


def _uneven(subject: Subject, adviser: Adviser, counts: list[Count], tp: int) -> Problem:
    constraints, first = subject.constraints, counts[0]
    named = listed(_COUNTED[count.what].format(count.number) for count in counts[:2])
    ways = [f"use tp {listed(adviser.ranks, 'or')}"] if adviser.ranks else []
    if not subject.trained:
        step = constraints.heads_step()
        if first.what == "vocabulary":
            step = lcm(step, constraints.deployer.vocabulary_multiple)
        copied = first.what == "kv_heads" and constraints.deployer.copies_kv_heads
        ways.append(f"before training, make it a multiple {'or a divisor ' * copied}of {step}")
    return Problem(
        f"{named} do not divide over {tp} tensor-parallel ranks: "
        f"{constraints.deployer.title} refuses to split them",
        "; or ".join(ways) or "use ranks that divide them",
        first.key,
        f"{first.number / tp:.6g} per rank",
    )


def _unknown_counts(subject: Subject, stack: Stack) -> Iterator[Unchecked]:
    if gap := next(_unread_heads(subject, stack), None):
        yield gap
    elif not stack.heads:
        why, at = "the number of attention heads is unknown", stack.blocks[0].key_of("d_model")
        how = "state the number in the model's config, since the ranks must divide it too"
        yield Unchecked("--tp", why, how, at, "note" if _may_lack_attention(subject) else None)
    dealt = "experts" in subject.constraints.deployer.splits
    if dealt and not all(block.knows("experts") for block in stack.blocks):
        yield Unchecked("--tp", "the number of experts is unknown", "write it in the file")


def _unknown_vocabulary(subject: Subject, stack: Stack) -> Iterator[Unchecked]:
    """Any vocabulary splits over ranks that divide its padding. Refused ranks need no more."""
    constraints, declared = subject.constraints, subject.declared
    if all(constraints.deployer.can_split("vocabulary", 1, tp) for tp in subject.asked.tp):
        return
    is_refused = any(uneven_counts(subject, constraints)) or any(
        m.is_split for m in misses(subject)
    )
    is_stated = any(count.what == "vocabulary" for count in counts(subject, stack))
    is_unpadded = declared and declared.origin == "transformers" and stack.kind == "text"
    if is_unpadded and not (is_stated or is_refused):
        yield Unchecked("--tp", "the vocabulary's size is unknown", "write vocab_size in the file")


def _unread_heads(subject: Subject, stack: Stack) -> Iterator[Unchecked]:
    """Yield each key that seems to count heads, where no such count was read."""
    for key, value in keys_beside(subject, stack):
        name = str(key[-1])
        of_kv = _KV_KEY.search(name)
        if stack.kv_heads if of_kv else stack.heads or not _HEADS_KEY.search(name):
            continue
        if isinstance(value, str | Unresolved):
            yield Unchecked("--tp", f"{name} is unknown", "write the number in the file", key)
        elif of_kv and isinstance(value, int) and value > 1 and _is_inferred(subject):
            how = "if it counts the key-value heads, write num_key_value_heads too"
            yield Unchecked("--tp", f"glu does not know what {name} counts", how, key)


def _is_inferred(subject: Subject) -> bool:
    return subject.declared is not None and not subject.declared.certain


def _may_lack_attention(subject: Subject) -> bool:
    """A project's own file or module may describe FFNs alone, unless it says otherwise."""
    declared, document = subject.declared, subject.document
    if declared is None or subject.stored or declared.origin not in ("built", "in-house"):
        return False
    return declared.origin == "built" or not (
        document and re.search(r"(?i)head|attention|attn|architectures", document.text)
    )


def _unread_experts(subject: Subject) -> Iterator[Unchecked]:
    """A model that was read as dense may have its experts under a name of its own."""
    stacks = split_stacks(subject) if _is_inferred(subject) and not subject.stored else ()
    stated = (key for stack in stacks for key, value in keys_beside(subject, stack) if value)
    if key := next((key for key in stated if _EXPERTS_KEY.search(str(key[-1]))), None):
        why = f"{key[-1]} suggests experts, but their number is unknown"
        yield Unchecked("--ep", why, "name its key under [tool.glu.keys]", key)


@rule("ep-indivisible", severity="error", needs="--ep", reads=("experts",), by_framework=True)
def ep_indivisible(subject: Subject) -> Iterator[Problem | Unchecked]:
    """The expert-parallel size does not divide the number of routed experts.

    ## Why it matters
    Megatron and SGLang refuse it. vLLM often accepts it and gives the first ranks one more
    expert, so the load is uneven; with load balancing on, it refuses too. Shared experts don't
    count. SGLang makes its expert-parallel groups out of the tensor-parallel ranks, so there ep
    must divide tp as well.

    ## How to fix it
    Choose a number of ranks that divides the experts, or add spare experts up to a multiple.
    """
    constraints, engine = subject.constraints, subject.constraints.deployer
    routed = {block.per_layer: block for _, block in subject.blocks() if block.role == "routed"}
    if not routed and subject.asked.ep:
        yield from _unread_experts(subject)
    pairs = dict.fromkeys((target.tp, target.ep or 1) for target in constraints.targets)
    tps = {tp for tp, _ in pairs}
    for (experts, block), (tp, ep) in product(routed.items(), pairs):
        fitting = [
            n
            for n in range(1, min(experts or ep, 2 * ep) + 1)
            if (experts or n) % n == 0 and all(engine.can_group(each, n) for each in tps)
        ]
        other = f"use ep {listed(fitting[-4:], 'or')}"
        if experts and experts % ep:
            spare = -experts % lcm(constraints.experts_step(), block.routing.groups or 1)
            yield Problem(
                f"{experts} experts do not divide over {ep} expert-parallel ranks",
                "Megatron and SGLang refuse this, and vLLM often runs it with uneven load; "
                f"{other}, or add {spare} spare experts",
                block.key_of("experts"),
                f"{experts / ep:.4g} per rank",
                subject.rewrite(block, "experts", experts + spare),
            )
        if not engine.can_group(tp, ep):
            message = f"ep {ep} does not divide tp {tp}: {engine.title} refuses to start"
            yield Problem(message, other)
