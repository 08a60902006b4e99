"""Work out the width of an in-house config's FFN."""

import re
from fractions import Fraction

from glucli.configs.inhouse.facts import TowerFacts
from glucli.configs.inhouse.kinds import named_kind
from glucli.configs.keys import as_number, shown
from glucli.configs.options import Found, derived
from glucli.ffn.sizing import DEFAULT_MULTIPLE, gated_width, meta_keys, ratio_for, round_up

_WRITE_THE_WIDTH = "write the width itself as d_ff, or see what the code builds with --build"
_FRACTION = re.compile(r" *(\d{1,9}(?:\.\d{1,9})?) */ *([1-9]\d{0,8}) *")


def width_of(tower: TowerFacts, d_model: int | None) -> Found[int]:
    if tower.has("d_ff") or d_model is None:
        return tower.size("d_ff")
    multiple = tower.size("multiple_of").value
    if tower.has("ratio"):
        _doubt_ratio(tower)
        return _width_by_ratio(tower, d_model, multiple)
    if tower.uses_metas_rule():
        what = "no key gives the FFN's width, so Meta's rule is taken to work it out"
        tower.keys.doubt(what, _WRITE_THE_WIDTH, ("d_ff",))
        return _width_by_metas_rule(tower, d_model, multiple or DEFAULT_MULTIPLE)
    if not tower.has("expert_d_ff"):
        how = "write d_ff in the file, or name your own key in glu's settings"
        tower.keys.doubt("no key gives the FFN's width", how, about=())
    return tower.size("d_ff")


def _doubt_ratio(tower: TowerFacts) -> None:
    """Code that has a gate often takes two thirds of the product, or rounds it."""
    gated, activation = named_kind(tower)
    plain = gated.value is False or (not gated.value and activation.value not in (None, "silu"))
    if not plain:
        what = f"the width is taken to be {tower.key('ratio')[1]} × d, which code with a gate "
        tower.keys.doubt(what + "often shrinks or rounds", _WRITE_THE_WIDTH, ("d_ff",))


def _width_by_ratio(tower: TowerFacts, d_model: int, multiple: int | None) -> Found[int]:
    keys, name = tower.key("ratio")
    written, source = keys.raw(name), keys.evidence(name)
    ratio: float | Fraction | None = None
    if fraction := _FRACTION.fullmatch(str(written)):
        ratio = Fraction(fraction[1]) / int(fraction[2])
    elif as_number(written) is not None:
        ratio = keys.number(name)
    elif written is not None:
        keys.doubt(f"{name} is {shown(written)}, which is left to the code", "write it out", ())
    if not ratio:
        return Found(None, source)
    width = keys.whole(round_up(int(d_model * ratio), multiple or 1), (name,))
    formula = f"{source.text} × {d_model}"
    formula += f", rounded up to {multiple}" if multiple else ""
    return derived(width, formula, source, lambda d_ff: {name: ratio_for(d_model, d_ff)})


def _width_by_metas_rule(tower: TowerFacts, d_model: int, multiple: int) -> Found[int]:
    keys, name = tower.key("multiplier" if tower.has("multiplier") else "multiple_of")
    scale = keys.number(name) if tower.has("multiplier") else 1
    width = gated_width(d_model, scale=scale, multiple_of=multiple) if scale else None

    def rewrite(d_ff: int) -> dict[str, object]:
        names = "multiple_of", "ffn_dim_multiplier"
        return dict(zip(names, meta_keys(d_model, d_ff, multiple), strict=True))

    formula = f"Meta's rule, with {keys.evidence(name).text}"
    return derived(width or None, formula, keys.evidence(name), rewrite)
