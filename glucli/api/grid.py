"""An audit's deployment grid: the model under the usual targets that suit it, and its own."""

from collections import defaultdict
from collections.abc import Collection
from typing import get_args

from glucli.ffn.constraints import Constraints
from glucli.ffn.model import SizeFact, Stack
from glucli.ffn.schemes import SCHEMES, Effect
from glucli.ffn.sizing import round_up
from glucli.ffn.targets import Target
from glucli.results.audit import Deployment
from glucli.rules.deployability import split_stacks, uneven_counts
from glucli.rules.subject import Subject
from glucli.rules.widths import WidthFinder, unquantized

_GRAVEST_FIRST = get_args(Effect)
_WIDTHS: tuple[SizeFact, ...] = ("d_ff", "d_model")
_USUAL_RANKS = (1, 2, 4, 8, 16)
_USUAL_SCHEMES = (None, "gptq", "awq", "fp8-block", "mxfp4", "q4_k")


def deployments(subject: Subject) -> list[Deployment]:
    if not any(block.unit.d_ff for _, block in subject.blocks()):
        return []
    own = subject.constraints
    groups = {target.quant: target.group_size for target in own.targets}
    rows = {quant: _ranks(subject, quant) for quant in (*_usual_schemes(subject), *groups)}
    grid = _Grid(subject, set().union(*rows.values()))
    return [grid.cell(tp, quant, groups.get(quant)) for quant, each in rows.items() for tp in each]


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


class _Grid:
    """Works out once what the cells have in common."""

    def __init__(self, subject: Subject, ranks: Collection[int]) -> None:
        self._subject, self._engine = subject, subject.constraints.engine
        self._finder, self._stacks = WidthFinder(subject), split_stacks(subject)
        # A cell holds only if it does with every ep that is asked.
        self._ways = dict.fromkeys((t.ep, t.expert_tp) for t in subject.constraints.targets)
        targets = tuple(Target(tp, ep) for tp in ranks for ep, _ in self._ways)
        self._uneven = _uneven(subject, Constraints(targets, self._engine))
        self._unknown = {split: _unknown_sizes(self._stacks, split) for split in (False, True)}

    def cell(self, tp: int, quant: str | None, group_size: int | None) -> Deployment:
        targets = [Target(tp, ep, quant, group_size, expert_tp) for ep, expert_tp in self._ways]
        constraints = Constraints(tuple(targets), self._engine)
        cell = Deployment(quant, tp, "ok", {}, [])
        if tp in self._uneven or not self._finder.all_fit(constraints):
            self._blame(cell, constraints)
        if cell.status != "refused" and (unknown := self._left_open(tp > 1, quant)):
            cell = Deployment(quant, tp, "unknown", {}, unknown)
        if tp > 1 or not _has_own_runtime(self._subject, quant):
            cell.engine = self._engine
        return cell

    def _blame(self, cell: Deployment, constraints: Constraints) -> None:
        causes, pad_to = dict.fromkeys(self._uneven.get(cell.tp, ())), {}
        effects: set[Effect] = {"refused"} if causes else set()
        for width in self._finder.under(constraints):
            # Other towers are split too, but seldom quantized.
            is_main = width.stack.kind == self._stacks[0].kind
            fit = width.fit if is_main else unquantized(width.fit)
            for side, need in fit.misses(width.d_ff).items() if not width.guessed else ():
                effects.add(need.effect)
                if need.effect != "padded":
                    causes[side] = None
                    if side == "d_ff":
                        pad_to[str(width.d_ff)] = round_up(width.d_ff, fit.working_step())
        cell.status = next((effect for effect in _GRAVEST_FIRST if effect in effects), "ok")
        cell.causes = list(causes)
        if cell.causes == ["d_ff"]:
            cell.pad_to = pad_to

    def _left_open(self, split: bool, quant: str | None) -> list[str]:
        """Return what the verdict rests on, but the input leaves open or to a guess."""
        if quant:
            return [*self._unknown[split]]
        if not split:
            return []
        reading = self._subject.reading  # If it is quantized, its quantizer's demands are unknown.
        return self._unknown[split] + ["quantization"] * bool(reading and reading.quantized)


def _uneven(subject: Subject, constraints: Constraints) -> dict[int, list[str]]:
    """Return what each tp can't split, besides d_ff."""
    found: dict[int, list[str]] = defaultdict(list)
    for tp, counts in uneven_counts(subject, constraints):
        found[tp] += ("heads" if count.what == "kv_heads" else count.what for count in counts)
    experts = {block.per_layer for _, block in subject.blocks() if block.role == "routed"}
    for target in constraints.targets if experts else ():
        grouped = constraints.deployer.can_group(target.tp, target.ep)
        if not grouped or any(count and count % (target.ep or 1) for count in experts):
            found[target.tp or 1].append("experts")
    return found


def _unknown_sizes(stacks: list[Stack], split: bool) -> list[str]:
    found: list[str] = []
    for stack in stacks:
        found += (fact for block in stack.blocks for fact in _WIDTHS if not block.settles(fact))
        found += ["heads"] * (split and not stack.heads)
    return list(dict.fromkeys(found))
