"""An audit's deployment grid: the model under the usual targets that suit it, and its own."""

from collections.abc import Iterator
from typing import get_args

from msgspec import structs

from glucli.ffn.constraints import Constraints
from glucli.ffn.schemes import SCHEMES, Effect
from glucli.ffn.sizing import round_up
from glucli.ffn.targets import Target
from glucli.results.audit import Deployment
from glucli.rules.deployability import split_stacks, uneven_counts
from glucli.rules.subject import Subject
from glucli.rules.widths import WidthFinder, unquantized

_GRAVEST_FIRST = get_args(Effect)
_USUAL_RANKS = (1, 2, 4, 8, 16)
_USUAL_SCHEMES = (None, "gptq", "awq", "fp8-block", "mxfp4", "q4_k")


def deployments(subject: Subject) -> list[Deployment]:
    if not any(block.unit.d_ff for _, block in subject.blocks()):
        return []
    own, finder = subject.constraints, WidthFinder(subject)
    groups = {target.quant: target.group_size for target in own.targets}
    ranks = {quant: _ranks(subject, quant) for quant in (*_usual_schemes(subject), *groups)}

    def under(tp: int, quant: str | None = None) -> Constraints:
        """A cell holds only if it does with every ep that is asked."""
        targets = (Target(tp, t.ep, quant, groups.get(quant), t.expert_tp) for t in own.targets)
        return structs.replace(own, targets=tuple(dict.fromkeys(targets)))

    uneven = {tp: list(_uneven(subject, under(tp))) for tp in set().union(*ranks.values())}
    main = split_stacks(subject)[0].kind
    return [
        _cell(subject, under(tp, quant), finder, uneven[tp], main)
        for quant, each in ranks.items()
        for tp in each
    ]


def _is_gguf(subject: Subject) -> bool:
    weights = subject.stored and subject.stored.weights
    return bool(weights and weights.index.format == "gguf")


def _usual_schemes(subject: Subject) -> tuple[str | None, ...]:
    """Quantized weights stay as they are, and the usual quantizers are for language models."""
    if (subject.reading and subject.reading.quantized) or split_stacks(subject)[0].kind != "text":
        return ()
    return (None, "q8_0", "q4_k") if _is_gguf(subject) else _USUAL_SCHEMES


def _has_own_runtime(subject: Subject, quant: str | None) -> bool:
    """llama.cpp and MLX are none of the engines, and get only the ranks that are asked."""
    return _is_gguf(subject) or bool(quant and SCHEMES[quant].runtime)


def _ranks(subject: Subject, quant: str | None) -> list[int]:
    if _has_own_runtime(subject, quant):
        return sorted({1, *subject.asked.tp})
    return sorted({*_USUAL_RANKS, *(target.tp or 1 for target in subject.constraints.targets)})


def _cell(
    subject: Subject, constraints: Constraints, finder: WidthFinder, uneven: list[str], main: str
) -> Deployment:
    """`uneven` is what its ranks can't split besides d_ff; `main` is the first stack's kind."""
    target = constraints.targets[0]
    effects: dict[str, list[Effect]] = {cause: ["refused"] for cause in uneven}
    pad_to: dict[str, int] = {}
    for width in finder.under(constraints):
        # Other towers are split too, but seldom quantized.
        fit = width.fit if width.stack.kind == main else unquantized(width.fit)
        for side, need in fit.misses(width.d_ff).items() if not width.guessed else ():
            effects.setdefault(side if need.effect != "padded" else "", []).append(need.effect)
            if side == "d_ff" and need.effect != "padded":
                pad_to[str(width.d_ff)] = round_up(width.d_ff, fit.working_step())
    causes = [cause for cause in effects if cause]
    every = [effect for each in effects.values() for effect in each]
    gravest = min(every, key=_GRAVEST_FIRST.index, default=None)
    unknown = list(dict.fromkeys(_unknown(subject, target))) if gravest != "refused" else []
    cell = Deployment(target.quant, target.tp or 1, gravest or "ok", {}, causes)
    if unknown:
        cell.status, cell.causes = "unknown", unknown
    elif causes == ["d_ff"]:
        cell.pad_to = pad_to
    if cell.tp > 1 or not _has_own_runtime(subject, target.quant):
        cell.engine = constraints.engine
    return cell


def _uneven(subject: Subject, constraints: Constraints) -> Iterator[str]:
    for _, counts in uneven_counts(subject, constraints):
        yield from ("heads" if count.what == "kv_heads" else count.what for count in counts)
    experts = {block.per_layer for _, block in subject.blocks() if block.role == "routed"}
    for target in constraints.targets if experts else ():
        grouped = constraints.deployer.can_group(target.tp, target.ep)
        if not grouped or any(count and count % (target.ep or 1) for count in experts):
            yield "experts"


def _unknown(subject: Subject, target: Target) -> Iterator[str]:
    """Yield the sizes that the verdict rests on, but that the input leaves open or to a guess."""
    split = (target.tp or 1) > 1
    for stack in split_stacks(subject):
        for block in stack.blocks if split or target.quant else ():
            for fact in ("d_ff", "d_model"):
                if not block.knows(fact) or block.guesses(fact):
                    yield fact
        if split and not stack.heads:
            yield "heads"
    # Its quantizer's demands are not known.
    if split and not target.quant and subject.reading and subject.reading.quantized:
        yield "quantization"
