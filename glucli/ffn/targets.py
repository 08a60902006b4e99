"""Where a model will be deployed: how it is split and how it is quantized."""

from msgspec import Struct

from glucli.errors import UsageError, require_between
from glucli.ffn.quantization import scheme_named
from glucli.limits import MAX_RANKS, MAX_WIDTH


class Target(Struct, frozen=True):
    """None means that nobody said."""

    tp: int | None = None
    ep: int | None = None
    quant: str | None = None
    """A name in `glucli.ffn.quantization.SCHEMES`."""
    group_size: int | None = None
    """Weights that share a scale, where it is not the scheme's default; -1 is a whole row."""

    def over(self, weaker: "Target") -> "Target":
        """Fill what this target leaves unsaid from another."""
        keeps_scheme = self.quant in (None, weaker.quant)
        return Target(
            self.tp or weaker.tp,
            self.ep or weaker.ep,
            self.quant or weaker.quant,
            self.group_size or (weaker.group_size if keeps_scheme else None),
        )


def make_target(
    tp: int | None = None,
    ep: int | None = None,
    quant: str | None = None,
    group_size: int | None = None,
) -> Target:
    """Check a target that the user stated."""
    require_between(1, MAX_RANKS, tp=tp, ep=ep)
    scheme = None if quant is None else scheme_named(quant)
    if group_size is not None:
        require_between(1, MAX_WIDTH, group_size=None if group_size == -1 else group_size)
        if scheme and not scheme.group_sizes:
            raise UsageError(f"{scheme.name} has fixed groups of {scheme.group}: drop --group-size")
    return Target(tp, ep, scheme.name if scheme else None, group_size)
