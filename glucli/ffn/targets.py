"""Where a model will be deployed: how it is split, how it is quantized, and by which engine."""

from collections.abc import Sequence
from itertools import product

from msgspec import Struct

from glucli.errors import UsageError, choose, require_between
from glucli.ffn.engines import ENGINES, Ranks
from glucli.ffn.schemes import scheme_named
from glucli.limits import MAX_RANKS, MAX_WIDTH

_MOST_COMBINATIONS = 1000


class Target(Struct, frozen=True):
    """One combination. None means that nobody said."""

    tp: int | None = None
    ep: int | None = None
    quant: str | None = None
    """A name in `glucli.ffn.schemes.SCHEMES`."""
    group_size: int | None = None
    """Weights that share a scale, where it is not the scheme's default; -1 is a whole row."""
    expert_tp: int | None = None
    """Megatron's tensor-parallel size for routed experts, where it is not `tp`."""

    @property
    def ranks(self) -> Ranks:
        return Ranks(self.tp or 1, self.ep or 1, self.expert_tp or self.tp or 1)

    def over(self, weaker: "Target") -> "Target":
        """Fill what this target leaves unsaid from another."""
        keeps_scheme = self.quant in (None, weaker.quant)
        return Target(
            self.tp or weaker.tp,
            self.ep or weaker.ep,
            self.quant or weaker.quant,
            self.group_size or (weaker.group_size if keeps_scheme else None),
            self.expert_tp or weaker.expert_tp,
        )


class Targets(Struct, frozen=True):
    """What the user asks for. Every combination must hold."""

    tp: tuple[int, ...] = ()
    ep: tuple[int, ...] = ()
    quant: tuple[str, ...] = ()
    group_size: int | None = None
    engine: str | None = None

    def over(self, weaker: "Targets") -> "Targets":
        """Fill what these leave unsaid from others."""
        keeps_schemes = set(self.quant) <= set(weaker.quant)
        return Targets(
            self.tp or weaker.tp,
            self.ep or weaker.ep,
            self.quant or weaker.quant,
            self.group_size or (weaker.group_size if keeps_schemes else None),
            self.engine or weaker.engine,
        )

    def combinations(self) -> list[Target]:
        """There is always one, if only of nothing."""
        choices = product(self.tp or [None], self.ep or [None], self.quant or [None])
        return [Target(tp, ep, quant, self.group_size) for tp, ep, quant in choices]


def make_targets(
    tp: int | Sequence[int] | None = None,
    ep: int | Sequence[int] | None = None,
    quant: str | Sequence[str] | None = None,
    group_size: int | None = None,
    engine: str | None = None,
) -> Targets:
    """Check the targets that the user stated."""
    ranks = {"tp": _counts(tp), "ep": _counts(ep)}
    for flag, counts in ranks.items():
        for count in counts:
            require_between(1, MAX_RANKS, **{flag: count})
    lists = [quant] if isinstance(quant, str) else quant or ()
    schemes = [scheme_named(name) for names in lists for name in names.split(",")]
    if len(ranks["tp"] or [1]) * len(ranks["ep"] or [1]) * len(schemes or [1]) > _MOST_COMBINATIONS:
        raise UsageError(f"the targets make more than {_MOST_COMBINATIONS:,} combinations")
    if group_size is not None:
        require_between(1, MAX_WIDTH, group_size=None if group_size == -1 else group_size)
        if schemes and not any(scheme.group_sizes for scheme in schemes):
            fixed = schemes[0]
            raise UsageError(f"{fixed.name} has fixed groups of {fixed.group}: drop --group-size")
    named = None if engine is None else choose("engine", engine, {name: name for name in ENGINES})
    quants = tuple(dict.fromkeys(scheme.name for scheme in schemes))
    return Targets(ranks["tp"], ranks["ep"], quants, group_size, named)


def require_grouped(targets: Sequence[Target]) -> None:
    """Refuse a --group-size that applies to none of these."""
    if not any(scheme_named(target.quant).group_sizes for target in targets if target.quant):
        raise UsageError("--group-size needs a quantization with groups, such as --quant gptq")


def _counts(given: int | Sequence[int] | None) -> tuple[int, ...]:
    return tuple(dict.fromkeys([given] if isinstance(given, int) else given or ()))
