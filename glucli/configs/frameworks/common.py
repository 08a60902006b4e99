"""What the readers of several trainers share."""

from collections.abc import Iterable, Mapping

from glucli.configs.inhouse.sections import states_ffn
from glucli.configs.options import Found, Options, Rewrite, derived
from glucli.ffn.model import known_product
from glucli.ffn.sizing import gated_width
from glucli.reading.problems import Severity
from glucli.reading.reading import OtherCode, Reading
from glucli.wording import listed, ratio

_IMPLAUSIBLE_RATIO = 1.5


class GuessedTrainer(OtherCode, frozen=True):
    """The file has a trainer's keys, but none that only that trainer has."""

    how_to_know: str = "if the code is your own, name its width's key under [tool.glu.keys]"


def spaced(names: str) -> tuple[str, ...]:
    return tuple(names.split())


def has_all(keys: Options, *names: str) -> bool:
    return all(keys.written(name) for name in names)


def is_foreign(keys: Options, own: Iterable[str]) -> bool:
    """Say whether a mapping sets its FFN by a key that the trainer lacks, so is somebody else's."""
    return states_ffn(keys.values, besides=own)


def doubt_make(keys: Options, trainer: str) -> None:
    what = f"the keys are {trainer}'s, so its rules were applied, but other code may read them too"
    keys.doubts.append(GuessedTrainer(what))


def yields_to_in_house(reading: Reading, *, own_keys: bool) -> bool:
    """Drop a mere guess at the trainer where it would refuse the file, or the user names keys."""
    guessed = any(isinstance(doubt, GuessedTrainer) for doubt in reading.doubts)
    return guessed and (own_keys or any(r.rule == "activation-unknown" for r in reading.problems))


def width_or(keys: Options, name: str, default: int | None, formula: str) -> Found[int]:
    if keys.given(name):
        return keys.sized(name)
    return derived(default, formula, None, lambda d_ff: {name: d_ff})


def width_or_4d(keys: Options, name: str, d_model: int | None) -> Found[int]:
    return width_or(keys, name, known_product(4, d_model), f"no {name}, so 4d")


def times(count: Found[int], width: Found[int]) -> Found[int]:
    """Return the width of shared experts that are built as one wide FFN."""
    formula = f"{count.evidence.text}, as one FFN"
    return derived(known_product(count.value, width.value), formula, count.evidence, lambda _: {})


def remark_narrowed(
    keys: Options, how: str, d_model: int, width: Found[int], written: int | None, rewrite: Rewrite
) -> None:
    """Report a gated width that is a fraction of the `written` one, or of the default's 4d."""
    assert width.value is not None
    implausible = width.value < _IMPLAUSIBLE_RATIO * d_model
    stated = width.evidence.key or keys.evidence("activation", "activation_type").key
    message = f"{how}, so the width is {width.value} ({ratio(width.value, d_model)})"
    advice = "nothing to change if that is the width you meant"
    instead: Mapping[str, object] = {}
    if implausible:
        # A written number in the usual range was meant as the width. Otherwise aim for parity.
        meant = written if written and 2 * d_model <= written else gated_width(d_model)
        instead = rewrite(meant)
        lines = listed(f"{name} {value}" for name, value in instead.items())
        advice = f"for a width of {meant}, write {lines}"
    key = stated[len(keys.path) :] if stated else ()
    severity: Severity = "warning" if implausible else "note"
    keys.remark(
        "width-not-as-written", key, message, advice, instead, severity, actionable=implausible
    )
