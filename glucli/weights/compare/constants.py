"""Constants around an FFN that only a config or a GGUF's metadata states.

A multiplier may also be folded into its matrix, so only their product has to agree.
"""

from collections.abc import Iterator, Mapping
from math import isclose, sqrt

from glucli.ffn import words
from glucli.ffn.model import Matrix
from glucli.ffn.traits import traits_of
from glucli.results.diff import Omission
from glucli.weights.compare.record import UnitComparison

Multipliers = Mapping[Matrix, tuple[float, float]]
"""What each side multiplies a matrix's output by, where they differ."""

_EPSILONS = ("norm_eps", "norm_epsilon", "norm_rms_epsilon")
# Each with what its absence means; None where that depends on the family.
_WIRING: Mapping[str, float | None] = {
    "apply_residual_connection_post_layernorm": False,
    "do_layer_norm_before": True,
    "do_stable_layer_norm": False,
    "layer_norm_elementwise_affine": True,
    "mlp_alpha_factor": 1,
    "new_decoder_architecture": False,
    "normalize_before": None,
    "parallel_attn": True,
    "pre_norm": None,
    "use_parallel_residual": None,
    "use_post_norm": None,
    "zero_expert_num": None,
}
_WIRING_IN = {"phimoe": {"router_jitter_noise": 0.01}}  # Elsewhere it acts only in training.
_MINICPM_DEPTH_SCALE = 1.4
_STATE_IT = "state it in both"


class Constants:
    """One side's, for one stack."""

    def __init__(self, keys: Mapping[str, object], stack: str, *, gguf: bool) -> None:
        self.gguf, self.stated = gguf, bool(keys)
        self._values: dict[str, object] = {}
        for key in sorted(keys, key=lambda key: _nearness(key, stack)):
            if gguf or _nearness(key, stack):
                self._values[key.rpartition(".")[2]] = keys[key]
        self.family = str(self._values.get("architecture" if gguf else "model_type"))

    def number(self, name: str) -> float | None:
        value = self._values.get(name)
        return value if isinstance(value, int | float) else None

    def epsilons(self) -> dict[str, float]:
        found = {name: self.number(name) for name in self._values if name.endswith(_EPSILONS)}
        return {name: value for name, value in found.items() if value is not None}

    def multipliers(self) -> dict[Matrix, float]:
        if self.gguf:
            return {"gate": 1, "down": self._in_llama_cpp()}
        if traits_of(self.family).always_built_in:  # Its code reads none of these keys.
            return {"gate": 1, "down": 1}
        both = self._values.get("mlp_multipliers")
        pair = isinstance(both, list) and [type(n) in (int, float) for n in both] == [True, True]
        gate, down = both if pair and isinstance(both, list) else (1, 1)
        for name in ("residual_multiplier", "mlp_beta_factor"):
            down *= 1 if (factor := self.number(name)) is None else factor
        if scale := self.number("scale_depth"):
            down *= self._by_depth(scale, "num_hidden_layers")
        return {"gate": gate, "down": down}

    def _in_llama_cpp(self) -> float:
        stated = self.number("residual_scale")
        if self.family == "minicpm3" or (self.family == "minicpm" and stated is None):
            return self._by_depth(_MINICPM_DEPTH_SCALE, "block_count")
        return stated if stated and self.family.startswith(("granite", "minicpm")) else 1

    def _by_depth(self, scale: float, layers: str) -> float:
        return scale / sqrt(max(self.number(layers) or 1, 1))


def _nearness(key: str, stack: str) -> int:
    """Rank a key by its section: the stack's own, the top, and last one that may be the text's."""
    section = key.rpartition(".")[0]
    if words.mentions(section, ("quantiz", *words.ATTENTION)):
        return 0
    if stack in section:
        return 3
    if not section:
        return 2
    return int(stack == "text" and words.mentions(section, ("llm", "language", "decoder")))


def compare_constants(old: Constants, new: Constants, result: UnitComparison) -> Multipliers:
    """Record what differs, and return the multipliers that the matrices may yet make up for."""
    if not (old.stated and new.stated):
        return {}
    two_configs = not (old.gguf or new.gguf)
    for before, after in _epsilons(old, new):
        if not isclose(before, after, rel_tol=1e-3):
            what = f"the norm's epsilon was {before:.3g} and is {after:.3g}"
            result.fault("structure-changed", what, "restore it", certain=False)
    if two_configs and bool(old.epsilons()) != bool(new.epsilons()):
        _stated_once("the norm's epsilon", result)
    if two_configs:
        _compare_wiring(old, new, result)
    first, second = old.multipliers(), new.multipliers()
    return {
        n: (first[n], second[n]) for n in first if not isclose(first[n], second[n], rel_tol=1e-5)
    }


def _epsilons(old: Constants, new: Constants) -> Iterator[tuple[float, float]]:
    """Pair them by name, or across names where each side has one value."""
    before, after = old.epsilons(), new.epsilons()
    if shared := before.keys() & after.keys():
        yield from ((before[name], after[name]) for name in sorted(shared))
    elif len(set(before.values())) == len(set(after.values())) == 1:
        yield max(before.values()), max(after.values())


def _compare_wiring(old: Constants, new: Constants, result: UnitComparison) -> None:
    for name, absent in {**_WIRING, **_WIRING_IN.get(old.family, {})}.items():
        before, after = (absent if (n := side.number(name)) is None else n for side in (old, new))
        if before == after:
            continue
        if before is None or after is None:
            _stated_once(name, result)
        else:
            what = f"{name} was {before} and is {after}".lower()
            result.fault("structure-changed", what, "correct the candidate's config")


def _stated_once(what: str, result: UnitComparison) -> None:
    result.omissions.append(Omission(what, "only one of the configs states it", _STATE_IT))
