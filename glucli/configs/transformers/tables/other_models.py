"""Transformers of time series and decisions, and the model types that have no FFN."""

from glucli.configs.transformers.family import alike
from glucli.configs.transformers.formulas import either, fixed, times
from glucli.configs.transformers.patterns import COMPOSITE, GPT2, PLAIN

_OTHER = PLAIN.but(kind="other")

FAMILIES = {
    "blip_2_qformer": _OTHER.but(per_layer=lambda c: 1 + c.flag("use_qformer_text_input")).sized(
        768, 3072, 12, use_qformer_text_input=False
    ),
    "instructblip_qformer": _OTHER.but(per_layer=2).sized(768, 3072, 12),
    "instructblipvideo_qformer": _OTHER.but(per_layer=2).sized(768, 3072, 12),
    "weathernext2": _OTHER.sized(768, 3072, 24, hidden_act="gelu_pytorch_tanh"),
    "gpt-sw3": GPT2.sized(768, None, 12),
    "decision_transformer": _OTHER.renamed(
        activation="activation_function", d_ff=either("n_inner", times(4)), layers="n_layer"
    ).sized(128, None, 3, activation_function="relu"),
    "patchtst": _OTHER.renamed(
        activation="activation_function", biases="bias", d_model="d_model", d_ff="ffn_dim"
    ).sized(128, 512, 3, activation_function="gelu", bias=True),
    "timesfm": _OTHER.but(activation=fixed("relu")).sized(1280, 1280, 50),
    "timesfm2_5": _OTHER.but(activation="activation", biases="use_bias").sized(
        1280, 1280, 20, activation="swish", use_bias=False
    ),
    # Convolutional networks, which other models use as backbones and codecs.
    **alike(
        COMPOSITE,
        *("align_vision_model", "bit", "dac", "efficientnet", "encodec", "hgnet_v2"),
        *("mobilenet_v1", "mobilenet_v2", "pp_lcnet", "pp_lcnet_v3", "pp_lcnet_v4", "regnet"),
        *("resnet", "rt_detr_resnet", "speecht5_hifigan", "textnet", "univnet"),
    ),
}
