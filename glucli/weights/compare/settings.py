"""What decides an FFN's output and is in no tensor, as each side's own runtime will read it."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from glucli.ffn import words
from glucli.ffn.model import Block, Fact, Role
from glucli.reading.reading import Reading
from glucli.reading.stored import StoredUnit
from glucli.results.diff import Omission
from glucli.weights.compare.constants import Constants
from glucli.weights.compare.record import UnitComparison
from glucli.wording import listed

_TITLES: Mapping[Fact, str] = {
    "activation": "the activation",
    "top_k": "top-k",
    "scoring": "the router's scoring",
    "renormalised": "renormalising the experts' weights",
    "scale": "the scale on the routed experts",
    "groups": "the choice among groups of experts",
    "selection_bias": "the selection bias",
}
_BEARS_ON_THE_FFN = (*words.FFN, "act", "glu", "rout", "top", "scor", "group", "gat", "_type")
_BESIDE_THE_POINT = ("quantiz", "compress", "rope", "loss", "dropout", "label", "tokenizer")
_GELUS = {"gelu", "gelu_tanh"}  # llama.cpp has one GELU for both.
_STATE_IT = "put the model's config.json beside the weights, or ignore not-checked"
_BY_HAND = "compare them in the code that will run each side, then ignore not-checked"


class RunSettings:
    """One side's, from its config or its GGUF metadata."""

    def __init__(self, reading: Reading) -> None:
        index = reading.weights.index if reading.weights else None
        self.gguf = bool(index and index.format == "gguf")
        document = reading.document
        data = index.metadata if index and self.gguf else document.data if document else {}
        self._keys = dict(_flattened(data))
        self.tuned_rounding = any(key.endswith("autoround_version") for key in self._keys)
        literal = self.gguf or bool(document and document.syntax == "json")
        self.text = self._bearing_on_the_ffn() if literal else {}
        self._blocks: dict[tuple[str, int, Role], Block] = {
            (stack.name, layer, block.role): block
            for stack in (reading.model.stacks if reading.model else ())
            for block in stack.blocks
            for layer in block.layers or ()
        }

    def _bearing_on_the_ffn(self) -> dict[str, object]:
        """Two files that agree on all these mean the same, even where glu can't say what."""
        return {
            key: value
            for key, value in self._keys.items()
            if (words.mentions(key, _BEARS_ON_THE_FFN) or key == "general.architecture")
            and not words.mentions(key, (*_BESIDE_THE_POINT, "file_type"))
        }

    def block(self, unit: StoredUnit) -> Block:
        found = self._blocks.get((unit.stack, unit.layer, unit.role))
        return found or Block(unit.unit, None, unit.role)

    def constants(self, stack: str) -> Constants:
        return Constants(self._keys, stack, gguf=self.gguf)


def _flattened(data: Mapping[str, object], head: str = "") -> Iterator[tuple[str, object]]:
    for key, value in data.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{head}{key}.")
        elif value is not None:
            yield f"{head}{key}", value


class _Stated(Struct, frozen=True):
    settings: RunSettings
    unit: StoredUnit
    block: Block

    def values(self) -> dict[Fact, object]:
        found: dict[Fact, object] = {"activation": self.unit.unit.activation_label}
        if self.unit.role == "routed":
            routing = self.block.routing
            groups = f"{routing.groups_chosen} of {routing.groups}"
            if routing.groups and routing.groups in (1, routing.groups_chosen):
                groups = "none"
            found |= {
                "top_k": self.block.top_k,
                "scoring": routing.scoring,
                "renormalised": _switch(routing.renormalised),
                "scale": routing.scale and f"{routing.scale:.5g}",
                "groups": None if "None" in groups else groups,
                "selection_bias": _switch(routing.selection_bias),
            }
        return {fact: None if self.block.guesses(fact) else v for fact, v in found.items()}


def _switch(state: bool | None) -> str | None:
    return None if state is None else "on" if state else "off"


def compare_settings(
    sides: tuple[RunSettings, RunSettings],
    units: list[StoredUnit],
    result: UnitComparison,
    *,
    learnt_scale: bool,
) -> None:
    """With `learnt_scale`, the experts' scale is a tensor, and is compared as one."""
    before, after = (_Stated(s, unit, s.block(unit)) for s, unit in zip(sides, units, strict=True))
    old, new = before.values(), after.values()
    if learnt_scale:
        old.pop("scale", None)
    unknown = [fact for fact in old if None in (old[fact], new.get(fact))]
    for fact in old:
        one_gelu = {old[fact], new.get(fact)} == _GELUS and any(side.gguf for side in sides)
        if fact not in unknown and old[fact] != new[fact] and not one_gelu:
            what = f"{_TITLES[fact]} was {old[fact]} and is {new[fact]}"
            result.fault("structure-changed", what, _mend(after, fact))
    same_text = bool(sides[0].text) and sides[0].text == sides[1].text
    if unknown and not same_text:
        silent = [
            name
            for name, values in (("the reference", old), ("the candidate", new))
            if any(values.get(fact) is None for fact in unknown)
        ]
        what = "the routing settings" if set(unknown) - {"activation"} else ""
        what = listed(filter(None, ("the activation" * ("activation" in unknown), what)))
        advice = _BY_HAND if all(side.text for side in sides) else _STATE_IT
        result.omissions.append(Omission(what, f"glu can't tell from {listed(silent)}", advice))
    if (caveat := units[0].caveat) and not units[0].gate_guessed:
        _compare_unread_keys(sides, caveat, result)


def _mend(side: _Stated, fact: Fact) -> str:
    evidence = side.block.evidence.get(fact)
    cause = f" ({evidence.text})" if evidence else ""
    if side.settings.gguf:
        return f"llama.cpp will run it so{cause}: correct the metadata, or use another runtime"
    return f"correct the candidate's config{cause}"


def _compare_unread_keys(
    sides: tuple[RunSettings, RunSettings], caveat: str, result: UnitComparison
) -> None:
    """An FFN that is more than its matrices may take constants from keys that glu doesn't read."""
    old, new = (side.text for side in sides)
    if keys := [key for key in old if key in new and old[key] != new[key]]:
        help_ = "check in the model's code what these keys do"
        result.omissions.append(Omission(listed(keys), f"they differ, and {caveat}", help_))
