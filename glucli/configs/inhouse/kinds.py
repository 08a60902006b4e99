"""Infer the gate and the activation of an in-house config's FFN."""

from collections.abc import Mapping

from glucli.configs.inhouse.facts import TowerFacts
from glucli.configs.keys import shown
from glucli.configs.options import Found
from glucli.ffn.model import Evidence
from glucli.ffn.variants import SWIGLU, Kind, kind_named

_LLAMA_KEYS = ("rms_norm_eps", "num_key_value_heads")
_LLAMA_ACTIVATIONS = ("silu", "gelu_tanh")
_SWITCHES: Mapping[str, Kind] = {"swiglu": SWIGLU, "geglu": (True, "gelu")}


def named_kind(tower: TowerFacts) -> tuple[Found[bool], Found[str]]:
    """Take the gating and the activation, each from the first key that tells."""
    gates: list[Found[bool]] = []
    activations: list[Found[str]] = []
    for (gated, activation), evidence in _statements(tower):
        gates += [Found(gated, evidence)] if gated is not None else []
        activations += [Found(activation, evidence)] if activation else []
    gates += filter(None, [tower.flag("gated")])
    if len({gate.value for gate in gates}) > 1:
        clash = " and ".join(gate.evidence.text for gate in gates)
        what = f"{clash} disagree on the gate; the first was taken"
        tower.keys.doubt(what, "make them agree", ("gated",))
    keys, name = tower.key("activation")
    silent = keys.evidence(name) if name in keys else Evidence("no key names the activation")
    return (*gates, Found(None, silent))[0], (*activations, Found(None, silent))[0]


def _statements(tower: TowerFacts) -> list[tuple[Kind, Evidence]]:
    statements = [
        (kind, switch.evidence)
        for fact, kind in _SWITCHES.items()
        if (switch := tower.flag(fact)) and switch.value
    ]
    if (quick := tower.flag("quick_gelu")) and quick.value:  # As open_clip has it.
        statements.append(((None, "quick_gelu"), quick.evidence))
    for keys, name in map(tower.key, filter(tower.has, ("variant", "activation"))):
        if not isinstance(word := keys.raw(name), str):
            continue
        if kind := kind_named(word):
            # As a type of layer, "glu" names the structure and not the sigmoid.
            structure_only = kind == (True, "sigmoid") and name == tower.key("variant")[1]
            statements.append(((True, None) if structure_only else kind, keys.evidence(name)))
        else:
            message = f"{name} is {shown(word)}, which glu does not know as an activation"
            advice = "check the spelling; glu reads names such as swiglu, geglu, gelu and relu"
            keys.remark("activation-unknown", (name,), message, advice, severity="note")
    if not statements and tower.uses_metas_rule():
        statements.append((SWIGLU, Evidence("Meta's sizing keys suggest SwiGLU")))
    return statements


def guess_gating(tower: TowerFacts, activation: Found[str], unlike_4d: bool) -> Found[bool]:
    switched_off = [flag for fact in _SWITCHES if (flag := tower.flag(fact))]
    if switched_off:
        return switched_off[0]
    if family := tower.family():
        return Found(True, Evidence(f"{family} has a gate"))
    # Nearly every model with Llama's keys has its gate, but one at 4d may well not.
    section, name = tower.key("activation")
    like_llama = name.startswith("hidden_act") and section.written(*_LLAMA_KEYS)
    if like_llama and unlike_4d and activation.value in _LLAMA_ACTIVATIONS:
        what = "no key says whether the FFN is gated, but Llama's key names suggest so"
        tower.keys.doubt(what, "audit a checkpoint, or the code with --build", ("gated",))
        return Found(True, Evidence("Llama's key names suggest a gate"))
    if activation.value not in (None, "silu") and not like_llama:
        return Found(False, Evidence("no key adds a gate"))
    what = "no key says whether the FFN is gated"
    what += f", and {activation.value} is used both ways" if activation.value else ""
    tower.keys.doubt(what, "write activation: swiglu, or gated: true or false", about=())
    return Found(None, Evidence("the file does not say"))
