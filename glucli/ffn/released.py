"""Widths of released models, to recognise a size that somebody chose on purpose."""

# family: (gated, {(d_model, d_ff): models}). For a mixture of experts, d_ff is the expert's.
_RELEASED: dict[str, tuple[bool, dict[tuple[int, int], str]]] = {
    "llama": (
        True,
        {
            (576, 1536): "SmolLM2 135M",
            (2048, 5632): "TinyLlama 1.1B",
            (2048, 8192): "Llama 3.2 1B, SmolLM2 1.7B, Falcon3 1B",
            (2560, 10240): "Granite Code 3B",
            (3072, 8192): "Llama 3.2 3B",
            (4096, 11008): "Llama 7B, Llama 2 7B, Yi 6B",
            (4096, 14336): "Llama 3 8B",
            (5120, 13824): "Llama 2 13B",
            (8192, 28672): "Llama 2 70B, Llama 3 70B",
            (16384, 53248): "Llama 3.1 405B",
        },
    ),
    "llama4": (True, {(5120, 8192): "Llama 4 Scout, Llama 4 Maverick"}),
    "mistral": (True, {(4096, 14336): "Mistral 7B"}),
    "mixtral": (True, {(4096, 14336): "Mixtral 8x7B", (6144, 16384): "Mixtral 8x22B"}),
    "qwen": (
        True,
        {
            (2048, 5504): "Qwen 1.8B",
            (4096, 11008): "Qwen 7B",
            (5120, 13696): "Qwen 14B",
            (8192, 24576): "Qwen 72B",
        },
    ),
    "qwen2": (
        True,
        {
            (896, 4864): "Qwen2.5 0.5B",
            (1024, 2816): "Qwen1.5 0.5B",
            (1536, 8960): "Qwen2-VL 2B",
            (2048, 11008): "Qwen2.5 3B",
            (2560, 6912): "Qwen1.5 4B",
            (3584, 18944): "Qwen2 7B, Qwen2.5-VL 7B",
            (5120, 13824): "Qwen2.5 14B",
            (5120, 27648): "Qwen2.5 32B",
            (8192, 29568): "Qwen2.5 72B",
        },
    ),
    "qwen3": (
        True,
        {(1024, 3072): "Qwen3 0.6B", (4096, 12288): "Qwen3 8B", (5120, 25600): "Qwen3 32B"},
    ),
    "qwen3_moe": (
        True,
        {
            (2048, 768): "Qwen3 30B-A3B",
            (4096, 1536): "Qwen3 235B-A22B",
            (6144, 2560): "Qwen3-Coder 480B-A35B",
        },
    ),
    "qwen3_5_moe": (True, {(2048, 512): "Qwen3.5 35B-A3B"}),
    "gemma": (True, {(2048, 16384): "Gemma 2B", (3072, 24576): "Gemma 7B"}),
    "gemma2": (
        True,
        {(2304, 9216): "Gemma 2 2B", (3584, 14336): "Gemma 2 9B", (4608, 36864): "Gemma 2 27B"},
    ),
    "gemma3": (
        True,
        {
            (1152, 6912): "Gemma 3 1B",
            (2560, 10240): "Gemma 3 4B",
            (3840, 15360): "Gemma 3 12B",
            (5376, 21504): "Gemma 3 27B",
        },
    ),
    "gemma3n": (True, {(2048, 8192): "Gemma 3n E2B"}),
    "gemma4": (
        True,
        {(1536, 6144): "Gemma 4 E2B", (2560, 10240): "Gemma 4 E4B", (5376, 21504): "Gemma 4 31B"},
    ),
    "phi3": (True, {(3072, 8192): "Phi-3 mini"}),
    "phi3small": (True, {(4096, 14336): "Phi-3 small"}),
    "phimoe": (True, {(4096, 6400): "Phi-3.5 MoE"}),
    "deepseek_v3": (True, {(7168, 2048): "DeepSeek-V3, Kimi K2"}),
    "gpt_oss": (True, {(2880, 2880): "gpt-oss 20B, gpt-oss 120B"}),
    "glm_moe_dsa": (True, {(6144, 2048): "GLM-5"}),
    "minimax_m2": (True, {(3072, 1536): "MiniMax-M2.5"}),
    "chatglm": (True, {(4096, 13696): "ChatGLM3 6B, GLM-4 9B"}),
    "baichuan": (True, {(4096, 11008): "Baichuan 2 7B"}),
    "internlm2": (True, {(4096, 14336): "InternLM2 7B"}),
    "exaone": (True, {(4096, 14336): "EXAONE 7.8B"}),
    "cohere": (True, {(8192, 22528): "Command R 35B"}),
    "stablelm": (True, {(2560, 6912): "StableLM 3B"}),
    "minicpm": (True, {(4096, 16384): "MiniCPM4 8B"}),
    "minicpm3": (True, {(2560, 6400): "MiniCPM3 4B"}),
    "olmo": (True, {(2048, 8192): "OLMo 1B"}),
    "olmo2": (True, {(2048, 8192): "OLMo 2 1B"}),
    "granite": (True, {(2048, 8192): "Granite 3 2B"}),
    "lfm2": (True, {(2048, 8192): "LFM2 1.2B"}),
    "t5": (True, {(512, 1024): "Flan-T5 small", (768, 2048): "Flan-T5 base", (4096, 16384): "UL2"}),
    "bert": (False, {(768, 3072): "BERT base", (1024, 4096): "BGE large"}),
    "gpt2": (False, {(768, 3072): "GPT-2"}),
    "gpt_bigcode": (False, {(6144, 24576): "WizardCoder 15B"}),
    "bloom": (False, {(2560, 10240): "BLOOM 3B"}),
    "falcon": (False, {(8192, 32768): "Falcon 40B"}),
    "mpt": (False, {(4096, 16384): "MPT 7B"}),
    "phi": (False, {(2560, 10240): "Phi-2"}),
    "nemotron_h": (False, {(8192, 32768): "Nemotron-H 56B", (2688, 1856): "Nemotron 3 Nano"}),
}


def released_with(d_model: int, d_ff: int, gated: bool, family: str | None = None) -> list[str]:
    """Name the released models that have these sizes, in one family or in any."""
    wanted = family and family.removesuffix("_text")
    return [
        model
        for name, (is_gated, sizes) in _RELEASED.items()
        if is_gated == gated and wanted in (None, name) and (d_model, d_ff) in sizes
        for model in sizes[d_model, d_ff].split(", ")
    ]
