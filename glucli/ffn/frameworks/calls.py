"""The Python call that makes each library of layers build a given FFN."""

from glucli.ffn.frameworks import rules
from glucli.ffn.frameworks.keys import Design, Settings, llama, structured
from glucli.ffn.variants import SWIGLU

Call = tuple[str, Settings]
"""A function's name and its keyword arguments, whose strings are Python source."""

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


def _features(ffn: Design) -> Settings:
    return {"in_features": ffn.d_model, "hidden_features": ffn.d_ff}


def torchtitan(ffn: Design) -> Call:
    return "compute_ffn_hidden_dim", llama(ffn) | {"n_layers": None}


def torchtune(ffn: Design) -> Call:
    ffn.only_swiglu()
    return "llama3_mlp", {"dim": ffn.d_model, "hidden_dim": ffn.d_ff}


def timm(ffn: Design) -> Call:
    layer = ffn.name_in(structured(_MODULES, ffn.gated))
    arguments = _features(ffn) | {"act_layer": layer, "bias": ffn.biased}
    return "SwiGLU" if ffn.gated else "Mlp", arguments


def dinov2(ffn: Design) -> Call:
    if not ffn.gated:
        return timm(ffn)  # Its Mlp is timm's.
    ffn.name_in({"": SWIGLU})
    if ffn.d_ff % 8:
        return "SwiGLUFFN", _features(ffn) | {"bias": ffn.biased}
    unscaled = {"hidden_features": ffn.d_ff * 3 // 2, "bias": ffn.biased}
    return "SwiGLUFFNFused", _features(ffn) | unscaled


def xformers(ffn: Design) -> Call:
    return ffn.name_in({"SwiGLU": SWIGLU}), _features(ffn) | {"bias": ffn.biased}


def x_transformers(ffn: Design) -> Call:
    ffn.refuse("a gate without biases", ffn.gated and not ffn.biased)
    switches = {"": "gelu", "swish": "silu", "relu_squared": "relu2"}
    switch = ffn.name_in(structured(switches, ffn.gated))
    return "FeedForward", {
        "dim": ffn.d_model,
        "mult": rules.ratio_for(ffn.d_model, ffn.d_ff),
        "glu": ffn.gated or None,
        switch: bool(switch) or None,
        "no_bias": not ffn.biased or None,
    }


def flash_attn(ffn: Design) -> Call:
    return "GatedMlp" if ffn.gated else "Mlp", _features(ffn) | {
        "activation": ffn.name_in(structured(_FUNCTIONS, ffn.gated)),
        "bias1": ffn.biased,
        "bias2": ffn.biased,
        "multiple_of": 1 if ffn.gated and ffn.d_ff % 128 else None,  # It rounds a given width too.
    }


def fla(ffn: Design) -> Call:
    ffn.only_swiglu()
    return "GatedMLP", {"hidden_size": ffn.d_model, "intermediate_size": ffn.d_ff}
