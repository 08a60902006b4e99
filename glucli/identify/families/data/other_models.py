"""Transformers of time series and decisions, and the model types that have no FFN."""

from glucli.identify.families.formulas import either, fixed, times
from glucli.identify.families.patterns import COMPOSITE, GPT2, PLAIN

_CONVOLUTIONAL = """align_vision_model bit dac efficientnet encodec hgnet_v2 mobilenet_v1 mobilenet_v2
pp_lcnet pp_lcnet_v3 pp_lcnet_v4 regnet resnet rt_detr_resnet speecht5_hifigan textnet univnet"""
_OTHER = PLAIN.but(kind="other")

FAMILIES = {
    **dict.fromkeys(_CONVOLUTIONAL.split(), COMPOSITE),
    "gpt-sw3": GPT2.sized(768, None, 12),
    "decision_transformer": _OTHER.but(
        activation="activation_function", d_ff=either("n_inner", times(4)), layers="n_layer"
    )
    .sized(128, None, 3)
    .given(activation_function="relu")
    .aliased(num_hidden_layers="n_layer"),
    "patchtst": _OTHER.but(
        activation="activation_function", biases="bias", d_model="d_model", d_ff="ffn_dim"
    )
    .sized(128, 512, 3)
    .given(activation_function="gelu", bias=True)
    .aliased(hidden_size="d_model"),
    "timesfm": _OTHER.but(activation=fixed("relu")).sized(1280, 1280, 50),
    "timesfm2_5": _OTHER.but(activation="activation", biases="use_bias")
    .sized(1280, 1280, 20)
    .given(activation="swish", use_bias=False),
}
