"""Where a model will be deployed: how it is split and how it is quantized."""

from msgspec import Struct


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
