"""Transformers of time series and decisions, and the model types that have no FFN."""

from glucli.configs.transformers.formulas import either, fixed, times
from glucli.configs.transformers.patterns import COMPOSITE, GPT2, PLAIN

_OTHER = PLAIN.but(kind="other")

FAMILIES = {
    "blip_2_qformer": _OTHER.but(per_layer=lambda c: 1 + c.flag("use_qformer_text_input"))
    .sized(768, 3072, 12)
    .given(use_qformer_text_input=False),
    "instructblip_qformer": _OTHER.but(per_layer=2).sized(768, 3072, 12),
    "instructblipvideo_qformer": _OTHER.but(per_layer=2).sized(768, 3072, 12),
    "weathernext2": _OTHER.sized(768, 3072, 24).given(hidden_act="gelu_pytorch_tanh"),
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
    # Convolutional networks, which other models use as backbones and codecs.
    "align_vision_model": COMPOSITE,
    "bit": COMPOSITE,
    "dac": COMPOSITE,
    "efficientnet": COMPOSITE,
    "encodec": COMPOSITE,
    "hgnet_v2": COMPOSITE,
    "mobilenet_v1": COMPOSITE,
    "mobilenet_v2": COMPOSITE,
    "pp_lcnet": COMPOSITE,
    "pp_lcnet_v3": COMPOSITE,
    "pp_lcnet_v4": COMPOSITE,
    "regnet": COMPOSITE,
    "resnet": COMPOSITE,
    "rt_detr_resnet": COMPOSITE,
    "speecht5_hifigan": COMPOSITE,
    "textnet": COMPOSITE,
    "univnet": COMPOSITE,
}
