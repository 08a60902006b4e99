"""Where a model type can't be checked on its defaults alone."""

_HEAD = {"head_dim": 128}
_EXPERTS = {"moe_intermediate_size": 704, "num_experts": 16, "top_k_experts": 2}
_INDEXER = {"indexer_budget": 2048, "indexer_compress_ratio": 4, "indexer_head_dim": 256}
_INDEXER |= {"indexer_kv_heads": 1, "indexer_n_heads": 16}
_RESNET = {"backbone_config": {"model_type": "resnet"}}  # Instead of timm's.
_TALKER = {"text_config": {"shared_expert_intermediate_size": 768}, "spatial_merge_size": 2}
_FORECAST = {"prediction_length": 24}

# Keys without which transformers does not build the model.
NEEDS = {
    "autoformer": _FORECAST,
    "aya_vision": {"vision_config": {"num_attention_heads": 16}},
    "bridgetower": {"contrastive_hidden_size": 512},
    "chameleon": {"vocabulary_map": {"<image>": 3}},
    "dbrx": {"attn_config": {"rope_theta": 10000.0}},
    "deepseek_v2": {"num_experts_per_tok": 6},
    "diffusion_gemma": {"text_config": _EXPERTS},
    "diffusion_gemma_text": _EXPERTS,
    "dots1": {"n_routed_experts": 16, "n_shared_experts": 2, "num_experts_per_tok": 2},
    "emu3": {"vocabulary_map": {"<image>": 3, "<|extra_200|>": 4}},
    "esm": {"mask_token_id": 32, "pad_token_id": 1, "vocab_size": 33},
    "hunyuan_v1_dense": _HEAD,
    "hunyuan_v1_moe": _HEAD | {"moe_topk": 2, "num_experts": 16},
    "hunyuan_vl": {"text_config": _HEAD},
    "hunyuan_vl_text": _HEAD,
    "informer": _FORECAST,
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2, "num_hidden_layers": 4},
    "ministral": _HEAD,
    "nemotron": {"num_key_value_heads": 8},
    "qwen4_exp": {"text_config": _INDEXER},
    "qwen4_exp_text": _INDEXER,
    **dict.fromkeys(["conditional_detr", "dab-detr", "detr", "table-transformer"], _RESNET),
    "deformable_detr": _RESNET | {"num_feature_levels": 1},
    "moonshine_streaming": {"num_key_value_heads": 8},
    "qwen3_omni_moe": {"talker_config": _TALKER},
    "t5gemma2_encoder": {"text_config": {"dropout_rate": 0.0}},
    "granite4_vision": {"deepstack_layer_map": [[-1, 0]], "downsample_rate": "1/2"},
    "deepseek_ocr2": {
        "text_config": {
            "num_hidden_layers": 2,
            "mlp_layer_types": ["dense", "sparse"],
            "num_experts_per_tok": 2,
        }
    },
    "time_series_transformer": _FORECAST,
    "videomae": {"image_size": 32, "num_frames": 2},  # Not needed, but far quicker.
    "vitmatte": {
        "fusion_hidden_sizes": [256, 128, 64, 32],
        "convstream_hidden_sizes": [48, 96, 192],
    },
    "wav2vec2-bert": {"vocab_size": 32},
    "wav2vec2-conformer": {"vocab_size": 32},
}

# Model types that have an FFN, and that glu reads only by inference or from their tensors.
NOT_KNOWN = {"esmfold2", "patchtsmixer"}

# Model types whose reading admits a doubt even on their defaults.
NOT_CERTAIN = {"perceiver", "squeezebert"}
