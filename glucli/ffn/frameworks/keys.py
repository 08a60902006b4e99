"""The keys that make each framework build a given FFN, in that framework's convention."""

from collections.abc import Mapping
from typing import TypeVar

from msgspec import Struct

from glucli.errors import UsageError
from glucli.ffn.activations import ACTIVATIONS
from glucli.ffn.frameworks import rules
from glucli.ffn.variants import SWIGLU, Kind, variant_of
from glucli.wording import listed

T = TypeVar("T")
Settings = dict[str, object]
"""Nested keys. A value of None is left out."""

# The usual name of each in transformers' ACT2FN, which nanotron shares.
_ACT2FN = {a.in_transformers.split()[0]: a.name for a in ACTIVATIONS.values() if a.in_transformers}


class Design(Struct, frozen=True):
    """The FFN to write down."""

    framework: str
    gated: bool
    activation: str | None
    d_model: int
    d_ff: int
    biased: bool
    layers: int
    experts: int | None
    top_k: int | None

    def name_in(self, names: Mapping[T, Kind]) -> T:
        """Return the framework's name for this variant."""
        for name, kind in names.items():
            if kind == (self.gated, self.activation):
                return name
        variants = (variant_of(*kind) for kind in names.values())
        offered = listed(dict.fromkeys(variant.name for variant in variants if variant), most=20)
        raise UsageError(f"{self.framework} can't build this variant, only {offered}")

    def refuse(self, what: str, when: object) -> None:
        if when:
            raise UsageError(f"{self.framework} has no setting for {what}")

    def only_swiglu(self) -> None:
        self.name_in({"": SWIGLU})
        self.refuse("FFN biases", self.biased)


def structured(names: Mapping[T, str], gated: bool) -> dict[T, Kind]:
    return {name: (gated, activation) for name, activation in names.items()}


def _with_gelu_forms(names: Mapping[str, Kind]) -> dict[tuple[str, bool | None], Kind]:
    """Pair each name with the value of the tanh switch, None where it has no effect."""
    return {
        (name, tanh if kind[1] == "gelu" else None): rules.tanh_form(kind, tanh)
        for name, kind in names.items()
        for tanh in (False, True)
    }


def llama(ffn: Design) -> Settings:
    ffn.only_swiglu()
    ffn.refuse("routed experts alone", ffn.experts)
    multiple, scale = rules.meta_keys(ffn.d_model, ffn.d_ff)
    return {
        "dim": ffn.d_model,
        "n_layers": ffn.layers,
        "multiple_of": multiple,
        "ffn_dim_multiplier": None if scale == 1 else scale,
    }


def lingua(ffn: Design) -> Settings:
    return {"model": llama(ffn)}


def mistral(ffn: Design) -> Settings:
    ffn.only_swiglu()
    moe = {"num_experts": ffn.experts, "num_experts_per_tok": ffn.top_k} if ffn.experts else None
    return {"dim": ffn.d_model, "n_layers": ffn.layers, "hidden_dim": ffn.d_ff, "moe": moe}


def transformers(ffn: Design) -> Settings:
    """Use the mainstream class with this structure, since the class decides the gating."""
    sizes = {"hidden_size": ffn.d_model, "num_hidden_layers": ffn.layers}
    activation = ffn.name_in(structured(_ACT2FN, ffn.gated))
    keys = sizes | {"intermediate_size": ffn.d_ff, "hidden_act": activation}
    if not ffn.experts:
        return {"model_type": "llama" if ffn.gated else "arcee", **keys, "mlp_bias": ffn.biased}
    ffn.refuse("plain or biased experts", ffn.biased or not ffn.gated)
    routing = {"num_local_experts": ffn.experts, "num_experts_per_tok": ffn.top_k}
    return {"model_type": "mixtral", **keys, **routing}


def megatron(ffn: Design) -> Settings:
    flags: dict[str, Kind] = {**rules.MEGATRON_KINDS, "--no-bias-gelu-fusion": (False, "gelu")}
    if ffn.biased:  # The tanh form is the fused bias-GELU kernel's, and is the default.
        flags[""] = (False, "gelu_tanh")
    flag = ffn.name_in(flags)
    return {
        "--num-layers": ffn.layers,
        "--hidden-size": ffn.d_model,
        "--ffn-hidden-size": ffn.d_ff,
        flag: bool(flag) or None,
        "--disable-bias-linear": not ffn.biased or None,
        "--num-experts": ffn.experts,
        "--moe-router-topk": ffn.top_k,
    }


def neox(ffn: Design) -> Settings:
    forms = _with_gelu_forms(rules.NEOX_KINDS)
    del forms["geglu", True]
    activation, fused = ffn.name_in(forms)
    ffn.refuse("tanh GELU without biases", fused and not ffn.biased)
    ffn.refuse("gated or biased experts", ffn.experts and (ffn.gated or ffn.biased))
    ffn.refuse("an odd width without a gate", ffn.d_ff % 2 and not (ffn.gated or ffn.experts))
    return {
        "num_layers": ffn.layers,
        "hidden_size": ffn.d_model,
        "intermediate_size": rules.neox_written(ffn.d_ff, ffn.gated),
        "activation": activation,
        "bias_gelu_fusion": None if ffn.gated else fused,
        "use_bias_in_mlp": ffn.biased,
        "moe_num_experts": ffn.experts,
        "moe_top_k": ffn.top_k,
    }


def nemo(ffn: Design) -> Settings:
    activation, tanh = ffn.name_in(_with_gelu_forms(rules.NEMO_KINDS))
    model = {
        "num_layers": ffn.layers,
        "hidden_size": ffn.d_model,
        "ffn_hidden_size": ffn.d_ff,
        "activation": activation,
        "openai_gelu": tanh or None,
        "bias": ffn.biased,
        "bias_activation_fusion": False,  # Its default forces the tanh form, or refuses a gate.
        "mcore_gpt": True if ffn.experts else None,
        "num_moe_experts": ffn.experts,
        "moe_router_topk": ffn.top_k,
    }
    return {"model": model}


def litgpt(ffn: Design) -> Settings:
    mlp, tanh = ffn.name_in(_with_gelu_forms(rules.LITGPT_KINDS))
    ffn.refuse("experts other than SwiGLU", ffn.experts and mlp != "LLaMAMLP")
    config = {
        "n_layer": ffn.layers,
        "n_embd": ffn.d_model,
        "intermediate_size": ffn.d_ff,
        "mlp_class_name": "LLaMAMoE" if ffn.experts else mlp,
        "gelu_approximate": "tanh" if tanh else None,
        "bias": ffn.biased,
        "n_expert": ffn.experts,
        "n_expert_per_token": ffn.top_k,
    }
    return {"model_config": config}


def nanotron(ffn: Design) -> Settings:
    ffn.refuse("gated FFNs with biases, or plain ones without", ffn.gated == ffn.biased)
    ffn.refuse("plain experts", ffn.experts and not ffn.gated)
    family = "qwen2" if ffn.experts else "llama" if ffn.gated else "starcoder2"
    activation = ffn.name_in(structured(_ACT2FN, ffn.gated))
    moe = {"num_experts": ffn.experts, "top_k": ffn.top_k, "moe_intermediate_size": ffn.d_ff}
    config = {
        f"is_{family}_config": True,
        "num_hidden_layers": ffn.layers,
        "hidden_size": ffn.d_model,
        "intermediate_size": ffn.d_ff,
        "hidden_act" if ffn.gated else "activation_function": activation,
        "moe_config": moe if ffn.experts else None,
    }
    return {"model": {"model_config": config}}


def olmo(ffn: Design) -> Settings:
    ffn.refuse("experts", ffn.experts)
    model = {
        "n_layers": ffn.layers,
        "d_model": ffn.d_model,
        "mlp_hidden_size": rules.olmo_written(ffn.d_ff, ffn.gated),
        "activation_type": ffn.name_in(rules.OLMO_KINDS),
        "include_bias": ffn.biased,
    }
    return {"model": model}


def llm_foundry(ffn: Design) -> Settings:
    functions: dict[tuple[str, str | None], str] = {("gelu", "tanh"): "gelu_tanh"}
    functions |= {(name, None): name for name in ("gelu", "quick_gelu", "silu", "relu", "sigmoid")}
    name, approximate = ffn.name_in(structured(functions, ffn.gated))
    config: Settings = {"ffn_type": "mptglu" if ffn.gated else "mptmlp"}
    if ffn.experts:
        ffn.refuse("biased experts", ffn.biased)
        config = {
            "ffn_type": "torch_dmoe",
            "mlp_type": "glu" if ffn.gated else "mlp",
            "moe_num_experts": ffn.experts,
            "moe_top_k": ffn.top_k,
        }
    config["ffn_hidden_size"] = ffn.d_ff
    config["ffn_act_fn"] = {"name": name, "approximate": approximate}
    model = {"name": "mpt_causal_lm", "n_layers": ffn.layers, "d_model": ffn.d_model}
    return {"model": model | {"no_bias": not ffn.biased, "ffn_config": config}}


def maxtext(ffn: Design) -> Settings:
    ffn.refuse("plain experts", ffn.experts and not ffn.gated)
    ffn.refuse("biases in a Llama block", ffn.biased)
    activation = ffn.name_in(structured(rules.MAXTEXT_ACTIVATIONS, ffn.gated))
    return {
        "base_num_decoder_layers": ffn.layers,
        "base_emb_dim": ffn.d_model,
        "base_mlp_dim": ffn.d_ff,
        "mlp_activations": [activation, "linear"] if ffn.gated else [activation],
        "decoder_block": "mixtral" if ffn.experts else None,
        "base_moe_mlp_dim": ffn.d_ff if ffn.experts else None,
        "num_experts": ffn.experts,
        "num_experts_per_tok": ffn.top_k,
    }
