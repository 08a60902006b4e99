"""The frameworks that glu only writes for: transformers, libraries of layers, and PaLM."""

from glucli.configs.frameworks.writing import (
    ACT2FN,
    Construction,
    Design,
    Extras,
    Framework,
    Pasted,
    as_json,
    as_python,
    structured,
    unlike_default,
)
from glucli.ffn.sizing import Rounding, ratio_for, round_up
from glucli.ffn.variants import SWIGLU

_MODULES = {
    "nn.SiLU": "silu",
    "nn.GELU": "gelu",
    'partial(nn.GELU, approximate="tanh")': "gelu_tanh",
    "nn.ReLU": "relu",
    "nn.Sigmoid": "sigmoid",
    "nn.Identity": "identity",
}
_FUNCTIONS = {
    "F.silu": "silu",
    "F.gelu": "gelu",
    'partial(F.gelu, approximate="tanh")': "gelu_tanh",
    "F.relu": "relu",
    "F.sigmoid": "sigmoid",
}


def _transformers(ffn: Design) -> Pasted:
    sizes = {"hidden_size": ffn.d_model, "num_hidden_layers": ffn.layers}
    activation = ffn.name_in(structured(ACT2FN, ffn.gated))
    keys = sizes | {"intermediate_size": ffn.d_ff, "hidden_act": activation}
    if not ffn.experts:
        return keys | {"mlp_bias": ffn.biased}
    ffn.refuse("plain or biased experts", ffn.biased or not ffn.gated)
    keys["num_experts_per_tok"] = ffn.top_k
    if ffn.top_k == 1:  # Renormalised, a lone expert's weight is 1 and the router can't learn.
        keys["norm_topk_prob"] = False
    if ffn.extras == Extras():
        return keys | {"num_experts" if ffn.top_k == 1 else "num_local_experts": ffn.experts}
    return keys | {
        "intermediate_size": ffn.extras.dense_d_ff,
        "moe_intermediate_size": ffn.d_ff,
        "n_routed_experts": ffn.experts,
        "n_shared_experts": ffn.extras.shared_experts,
        "first_k_dense_replace": ffn.extras.dense_layers,
    }


def _model_type(ffn: Design) -> str:
    """Return a mainstream model type that builds these keys."""
    if ffn.extras != Extras():
        return "glm4_moe"
    if ffn.experts:
        return "olmoe" if ffn.top_k == 1 else "mixtral"
    return "llama" if ffn.gated else "arcee"


def _transformers_host(ffn: Design) -> str:
    return f"the model type decides the structure: {_model_type(ffn)}, for one, builds this"


def _features(ffn: Design) -> Pasted:
    return {"in_features": ffn.d_model, "hidden_features": ffn.d_ff}


def _torchtune(ffn: Design) -> Construction:
    ffn.only_swiglu()
    return "llama3_mlp", {"dim": ffn.d_model, "hidden_dim": ffn.d_ff}


def _timm(ffn: Design) -> Construction:
    layer = ffn.name_in(structured(_MODULES, ffn.gated))
    arguments = _features(ffn) | {"act_layer": layer, "bias": ffn.biased}
    return "SwiGLU" if ffn.gated else "Mlp", arguments


def _dinov2(ffn: Design) -> Construction:
    if not ffn.gated:
        return _timm(ffn)  # Its Mlp is timm's.
    ffn.name_in({"": SWIGLU})
    if ffn.d_ff % 8:
        return "SwiGLUFFN", _features(ffn) | {"bias": ffn.biased}
    unscaled = {"hidden_features": ffn.d_ff * 3 // 2, "bias": ffn.biased}
    return "SwiGLUFFNFused", _features(ffn) | unscaled


def _xformers(ffn: Design) -> Construction:
    return ffn.name_in({"SwiGLU": SWIGLU}), _features(ffn) | {"bias": ffn.biased}


def _x_transformers(ffn: Design) -> Construction:
    ffn.refuse("a gate without biases", ffn.gated and not ffn.biased)
    switches = {"": "gelu", "swish": "silu", "relu_squared": "relu2"}
    switch = ffn.name_in(structured(switches, ffn.gated))
    return "FeedForward", {
        "dim": ffn.d_model,
        "mult": ratio_for(ffn.d_model, ffn.d_ff),
        "glu": ffn.gated or None,
        switch: bool(switch) or None,
        "no_bias": not ffn.biased or None,
    }


def _flash_attn(ffn: Design) -> Construction:
    return "GatedMlp" if ffn.gated else "Mlp", _features(ffn) | {
        "activation": ffn.name_in(structured(_FUNCTIONS, ffn.gated)),
        "bias1": ffn.biased,
        "bias2": ffn.biased,
        "multiple_of": 1 if ffn.gated and ffn.d_ff % 128 else None,  # It rounds a given width too.
    }


def _fla(ffn: Design) -> Construction:
    ffn.only_swiglu()
    return "GatedMLP", {"hidden_size": ffn.d_model, "intermediate_size": ffn.d_ff}


_TO_256 = "8d/3 rounded up to 256"
_PALM = Rounding("PaLM", "4d, not reduced for the gate", 1, lambda d, step: round_up(4 * d, step))
FRAMEWORKS = {
    "transformers": Framework(
        Rounding("transformers"), as_json(_transformers), _transformers_host, writes_extras=True
    ),
    "torchtune": Framework(Rounding("torchtune", _TO_256), as_python(_torchtune)),
    "timm": Framework(Rounding("timm", "8d/3, truncated and not aligned", 1), as_python(_timm)),
    "dinov2": Framework(
        Rounding("DINOv2", "two thirds of hidden_features, rounded up to 8", 8), as_python(_dinov2)
    ),
    "xformers": Framework(Rounding("xformers"), as_python(_xformers)),
    "x-transformers": Framework(unlike_default("x-transformers", "4d"), as_python(_x_transformers)),
    "flash-attn": Framework(
        Rounding("flash-attn", "8d/3 rounded up to 128", 128), as_python(_flash_attn)
    ),
    "fla": Framework(Rounding("flash-linear-attention", _TO_256), as_python(_fla)),
    "palm": Framework(_PALM, lambda _: []),  # A paper, with no config to write.
}
