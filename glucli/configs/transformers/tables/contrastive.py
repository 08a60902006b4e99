"""CLIP and the other models that embed text beside images or sound."""

from glucli.configs.transformers.composites import auto, clip, composed, dual, own, sizes
from glucli.configs.transformers.family import alike
from glucli.configs.transformers.formulas import fixed, only_in, times, unless_in
from glucli.configs.transformers.patterns import GATED, LLAMA, PLAIN
from glucli.configs.transformers.tower_patterns import VIT, all_stages, doubling, staged

_CLIPSEG_DECODER = VIT.but(
    activation=fixed("relu"),
    d_model=lambda c: c.parent["reduce_dim"],
    d_ff=lambda c: c.parent["decoder_intermediate_size"],
    layers=lambda c: c.parent.length("extract_layers"),
)
_XCLIP_FRAMES = VIT.but(
    d_model="mit_hidden_size", d_ff="mit_intermediate_size", layers="mit_num_hidden_layers"
).sized(512, 2048, 1, hidden_act="quick_gelu")
_BRIDGE = PLAIN.sized(768, 3072, None).but(
    layers=lambda c: c.parent["num_hidden_layers"], per_layer=2
)

FAMILIES = {
    **alike(
        PLAIN.sized(512, 2048, 12, hidden_act="quick_gelu"),
        *("clip_text_model", "clipseg_text_model", "xclip_text_model", "metaclip_2_text_model"),
        *("owlv2_text_model", "owlvit_text_model"),
    ),
    "siglip_text_model": PLAIN.sized(768, 3072, 12, hidden_act="gelu_pytorch_tanh"),
    "siglip2_text_model": PLAIN.sized(768, 3072, 12, hidden_act="gelu_pytorch_tanh"),
    **alike(
        PLAIN.sized(768, 3072, 12),
        *("align_text_model", "blip_text_model", "bridgetower_text_model"),
        *("chinese_clip_text_model", "clap_text_model", "flava_text_model"),
    ),
    "altclip_text_model": PLAIN.sized(1024, 4096, 24),
    "groupvit_text_model": PLAIN.sized(256, 1024, 12, hidden_act="quick_gelu"),
    "tipsv2_text_model": PLAIN.sized(768, 3072, 12, hidden_act="relu"),
    "videoprism_text_model": PLAIN.sized(768, 3072, 12, hidden_act="relu"),
    **alike(
        VIT.sized(768, 3072, 12, hidden_act="quick_gelu"),
        *("clip_vision_model", "altclip_vision_model", "chinese_clip_vision_model"),
        *("clipseg_vision_model", "xclip_vision_model", "metaclip_2_vision_model"),
        *("owlv2_vision_model", "owlvit_vision_model"),
    ),
    "siglip_vision_model": VIT.sized(768, 3072, 12, hidden_act="gelu_pytorch_tanh"),
    "siglip2_vision_model": VIT.sized(768, 3072, 12, hidden_act="gelu_pytorch_tanh"),
    "blip_vision_model": VIT.sized(768, 3072, 12),
    "flava_image_model": VIT.sized(768, 3072, 12),
    "aimv2_text_model": LLAMA.sized(768, 2048, 12),
    "aimv2_vision_model": LLAMA.but(kind="vision").sized(1024, 2816, 24),
    "flava_multimodal_model": PLAIN.but(kind="other", stack="multimodal").sized(768, 3072, 6),
    "clap_audio_model": staged(doubling("patch_embeds_hidden_size"))
    .but(kind="audio")
    .given(depths=(2, 2, 6, 2), patch_embeds_hidden_size=96, mlp_ratio=4),
    "bridgetower_vision_model": VIT.but(activation=fixed("quick_gelu"), d_ff=times(4))
    .but(layers=lambda c: c["num_hidden_layers"] - c.flag("remove_last_layer"))
    .given(hidden_size=768, num_hidden_layers=12, remove_last_layer=False),
    "videoprism_vision_model": VIT.but(layers="num_spatial_layers")
    .plus(stack="temporal", layers="num_temporal_layers")
    .plus(stack="auxiliary", layers="num_auxiliary_layers", where=only_in("VideoModel", "Clip"))
    .sized(768, 3072, 12)
    .given(hidden_act="gelu_python", num_temporal_layers=4, num_auxiliary_layers=2),
    "clip": clip("clip_text_model", "clip_vision_model"),
    "altclip": clip("altclip_text_model", "altclip_vision_model"),
    "chinese_clip": clip("chinese_clip_text_model", "chinese_clip_vision_model"),
    "metaclip_2": clip("metaclip_2_text_model", "metaclip_2_vision_model"),
    "siglip": dual("siglip_text_model", "siglip_vision_model"),
    "siglip2": dual("siglip2_text_model", "siglip2_vision_model"),
    "aimv2": dual("aimv2_text_model", "aimv2_vision_model"),
    "owlv2": dual("owlv2_text_model", "owlv2_vision_model"),
    "owlvit": dual("owlvit_text_model", "owlvit_vision_model"),
    "tipsv2": dual("tipsv2_text_model", "tipsv2_vision_model"),
    "videoprism": dual("videoprism_text_model", "videoprism_vision_model"),
    "clipseg": clip("clipseg_text_model", "clipseg_vision_model")
    .nesting("vision_config", _CLIPSEG_DECODER, stack="decoder", where=only_in("Segmentation"))
    .given(reduce_dim=64, decoder_intermediate_size=2048, extract_layers=(3, 6, 9)),
    "groupvit_vision_model": VIT.but(layers=all_stages()).sized(384, 1536, None, depths=(6, 3, 3)),
    "groupvit": clip("groupvit_text_model", "groupvit_vision_model"),
    "xclip": clip("xclip_text_model", "xclip_vision_model").nesting(
        "vision_config", _XCLIP_FRAMES, stack="frames", where=only_in("XCLIPModel")
    ),
    "bridgetower": composed(
        text_config="bridgetower_text_model", vision_config="bridgetower_vision_model"
    )
    .nesting("text_config", _BRIDGE, stack="cross", kind="other")
    .given(num_hidden_layers=6),
    "align": composed(text_config="align_text_model"),
    "clap": composed(
        text_config=own("clap_text_model", where=unless_in("AudioModel")),
        audio_config=own("clap_audio_model", where=unless_in("TextModel")),
    ),
    "blip": dual("blip_text_model", "blip_vision_model").nesting(
        "text_config",
        "blip_text_model",
        pinned=True,
        stack="decoder",
        where=only_in("ForQuestionAnswering"),
    ),
    "flava": composed(
        text_config="flava_text_model",
        image_config="flava_image_model",
        multimodal_config="flava_multimodal_model",
    ),
    "vision-text-dual-encoder": composed(text_config=auto("bert"), vision_config=auto("vit")),
    "pe_audio_encoder": GATED.but(kind="audio").sized(1792, 4800, 6),
    "pe_audio": composed(
        text_config=auto("modernbert", defaults=sizes(1024, 2624, 22)),
        audio_config="pe_audio_encoder",
    ),
}
