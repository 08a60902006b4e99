"""Rules about splitting and quantizing a width. Each needs a target, given or declared."""

from collections.abc import Iterator, Mapping
from itertools import product
from math import lcm

from msgspec import structs

from glucli.ffn.deployment import UNEVEN_SPLIT
from glucli.ffn.schemes import SCHEMES, Effect, Requirement
from glucli.ffn.sizing import neighbours, round_up
from glucli.reading.problems import Problem, Severity
from glucli.rules.rule import rule
from glucli.rules.subject import Subject
from glucli.rules.widths import Width, is_quantized_as, widths
from glucli.wording import byte_size, change, listed

_USUAL_RANKS = (1, 2, 4, 8, 16, 32, 64)


@rule("tp-indivisible", severity="error", needs="--tp", reads=("d_ff",))
def tp_indivisible(subject: Subject) -> Iterator[Problem]:
    """The tensor-parallel size does not divide a width.

    ## Why it matters
    Each rank takes an equal share of gate's and up's rows and of down's columns. vLLM and
    Megatron refuse a width that does not divide. With `--ep` above 1, routed experts stay whole.
    Attention heads and the vocabulary must divide too, and are not checked here.

    ## How to fix it
    Before training, make d_ff a multiple of the ranks. After it, change the ranks or pad the
    weights with zero channels.
    """
    for width, need in _obstacles(subject, "refused"):
        if need is UNEVEN_SPLIT:
            yield _problem(subject, width, need)


@rule("ep-indivisible", severity="error", needs="--ep", reads=("experts",))
def ep_indivisible(subject: Subject) -> Iterator[Problem]:
    """The expert-parallel size does not divide the number of routed experts.

    ## Why it matters
    Megatron refuses it. vLLM often accepts it and gives the first ranks one more expert, so the
    load is uneven; with load balancing on, it refuses too. Shared experts don't count.

    ## How to fix it
    Choose a number of ranks that divides the experts, or add spare experts up to a multiple.
    """
    routed = {block.per_layer: block for _, block in subject.blocks() if block.role == "routed"}
    every = dict.fromkeys(target.ep or 1 for target in subject.targets)
    for (experts, block), ranks in product(routed.items(), every):
        if experts and experts % ranks:
            spare = -experts % lcm(ranks, block.routing.groups or 1)
            fitting = [n for n in range(1, min(experts, 2 * ranks) + 1) if experts % n == 0]
            yield Problem(
                f"{experts} experts do not divide over {ranks} expert-parallel ranks",
                "Megatron refuses this, and vLLM often runs it with uneven load; "
                f"use ep {listed(fitting[-4:], 'or')}, or add {spare} spare experts",
                block.key_of("experts"),
                f"{experts / ranks:.4g} per rank",
                subject.rewrite(block, "experts", experts + spare),
            )


@rule("quant-indivisible", severity="error", needs="--quant", reads=("d_model", "d_ff"))
def quant_indivisible(subject: Subject) -> Iterator[Problem]:
    """A matrix, or one rank's share of it, ends inside a quantization group.

    ## Why it matters
    The down projection is cut along d_ff twice: into a shard for each rank, and into groups
    that share a scale. A group can't span two ranks, so the server refuses the model, after
    it has been trained and quantized. Qwen2-72B's 29568 had to be padded to 29696 for this.

    ## How to fix it
    Before training, make d_ff a multiple of ranks × group size. After it, use other ranks or a
    smaller group, or pad the weights with zero channels and quantize again.
    """
    for width, need in _obstacles(subject, "refused", "doubtful"):
        if need is not UNEVEN_SPLIT:
            severity: Severity | None = None
            if need.effect == "doubtful":
                severity = "note" if is_quantized_as(subject, width.fit.target) else "warning"
            yield _problem(subject, width, need, severity)


@rule("quant-fallback", severity="warning", needs="--quant", reads=("d_model", "d_ff"))
def quant_fallback(subject: Subject) -> Iterator[Problem]:
    """Quantization will work, but not as asked.

    ## Why it matters
    Where a group does not divide a matrix's input width, llama.cpp picks a larger type, mlx-lm
    leaves the matrix unquantized, and bitsandbytes and vLLM's expert layers use a slower kernel.
    The model is larger or slower than its label says. For a model that is already quantized
    this is a note.

    ## How to fix it
    Make both d_model and d_ff multiples of the group.
    """
    for width, need in _obstacles(subject, "fallback"):
        added, done = _fallback_bytes(width, need), is_quantized_as(subject, width.fit.target)
        cost = f" (+{byte_size(added)})" if added else ""
        yield _problem(subject, width, need, "note" if done else None, cost)


@rule("quant-padded", severity="note", needs="--quant", reads=("d_model", "d_ff"))
def quant_padded(subject: Subject) -> Iterator[Problem]:
    """The runtime pads the matrices, which takes more memory than the file does.

    ## Why it matters
    vLLM pads MXFP4 experts to its kernel's tiles. The figure is for Marlin, which pads d_model
    to 256 and each rank's share of d_ff to 128; other kernels pad by other amounts.

    ## How to fix it
    Nothing is wrong, but budget for the memory. Fewer ranks, or expert parallelism, pad less.
    """
    for width, need in _obstacles(subject, "padded"):
        d_model, d_ff = width.fit.d_model, width.d_ff
        rows, columns = round_up(d_ff, width.fit.step(need)), round_up(d_model, need.d_model)
        growth = rows * columns / (d_model * d_ff) - 1
        weights = sum((block.count or 0) * (block.unit.weights or 0) for block in width.blocks)
        added = growth * weights * SCHEMES[width.fit.target.quant or ""].bits / 8
        yield Problem(
            f"{width.name}: {need.consequence} from {d_model} × {d_ff} to {columns} × {rows}",
            f"budget {change(growth)} memory for these experts"
            + (f" ({byte_size(added)})" if added else ""),
            width.key,
        )


def _obstacles(subject: Subject, *effects: Effect) -> Iterator[tuple[Width, Requirement]]:
    found: dict[tuple[object, ...], tuple[Width, Requirement]] = {}
    for width in widths(subject):
        if (need := width.fit.obstacle(width.d_ff)) and need.effect in effects:
            # Routed and shared experts may take one width from one key.
            quant = None if need is UNEVEN_SPLIT else width.fit.target.quant
            cause = width.key, width.fit.d_model, width.d_ff, need, width.fit.step(need), quant
            found.setdefault(cause, (width, need))
    return iter(found.values())


def _problem(
    subject: Subject,
    width: Width,
    need: Requirement,
    severity: Severity | None = None,
    cost: str = "",
) -> Problem:
    fit, ways = width.fit, list(_other_targets(width))
    fix: Mapping[str, object] = {}
    if fit.d_model % need.d_model:
        at, groups = width.block.key_of("d_model"), fit.d_model / need.d_model
        if not subject.trained:
            ways.insert(0, f"use d_model {listed(neighbours(fit.d_model, need.d_model), 'or')}")
    else:
        at, groups = width.block.key_of("d_ff", "d_model"), width.d_ff / fit.step(need)
        advice, fix = width.remedy(subject)
        ways.insert(len(ways) if subject.trained else 0, advice)
    label = f"{groups:.6g}" + ("" if need is UNEVEN_SPLIT else " groups")
    if width.in_side_tower and need is not UNEVEN_SPLIT:
        ways, severity = [f"leave the {width.stack.name} tower unquantized", *ways], "note"
    message = f"{fit.describe(need, width.name)}: {need.consequence}{cost}"
    advice = "; or ".join(ways) or "choose another quantization"
    return Problem(
        message, advice, at, label + (" per rank" if fit.ranks > 1 else ""), fix, severity
    )


def _other_targets(width: Width) -> Iterator[str]:
    def works(**changes: int) -> bool:
        target = structs.replace(width.fit.target, **changes)
        return not structs.replace(width.fit, target=target).blocker(width.d_ff)

    if ranks := [tp for tp in _USUAL_RANKS if works(tp=tp)]:
        yield f"use tp {listed(ranks, 'or')}"
    scheme = SCHEMES.get(width.fit.target.quant or "")
    if scheme and (groups := [size for size in scheme.group_sizes if works(group_size=size)]):
        yield f"quantize in groups of {listed(groups, 'or')}"


def _fallback_bytes(width: Width, need: Requirement) -> float:
    scheme = SCHEMES[width.fit.target.quant or ""]
    if scheme.fallback_bits is None:
        return 0
    return sum(
        (block.count or 0) * outputs * inputs * (scheme.fallback_bits(inputs) - scheme.bits) / 8
        for block in width.blocks
        for outputs, inputs in (block.unit.shapes or {}).values()
        if inputs % need.d_ff
    )
