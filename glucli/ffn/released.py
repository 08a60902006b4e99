"""Sizes of released models, to recognise a width that somebody chose on purpose."""

import re

from msgspec import Struct

from glucli.ffn.model import Unit
from glucli.ffn.variants import VARIANTS


class Released(Struct, frozen=True):
    name: str
    family: str
    variant: str
    """The nearest named one."""
    d_model: int
    d_ff: int
    """The expert's, in a mixture of experts."""
    layers: int | None = None
    """Given only where that many equal FFNs, without biases, are all that the model has."""
    depth: int | None = None
    """The layers of its main stack otherwise."""
    kin_only: bool = False
    """Only its family tells it: it has fewer FFNs than layers, or its shape is just what a
    common model becomes when it is left at 4d, as 4096 × 16384 × 32 is Llama 7B's."""


RELEASED = (
    Released("SmolLM2 135M", "llama", "swiglu", 576, 1536, 30),
    Released("TinyLlama 1.1B", "llama", "swiglu", 2048, 5632, 22),
    Released("Llama 3.2 1B", "llama", "swiglu", 2048, 8192, 16),
    Released("SmolLM2 1.7B", "llama", "swiglu", 2048, 8192, 24),
    Released("Falcon3 1B", "llama", "swiglu", 2048, 8192, depth=18),
    Released("Granite Code 3B", "llama", "swiglu", 2560, 10240, depth=32),
    Released("Llama 3.2 3B", "llama", "swiglu", 3072, 8192, 28),
    Released("Llama 7B", "llama", "swiglu", 4096, 11008, 32),
    Released("Llama 2 7B", "llama", "swiglu", 4096, 11008, 32),
    Released("Yi 6B", "llama", "swiglu", 4096, 11008, 32),
    Released("Llama 3 8B", "llama", "swiglu", 4096, 14336, 32),
    Released("Llama 2 13B", "llama", "swiglu", 5120, 13824, 40),
    Released("Llama 2 70B", "llama", "swiglu", 8192, 28672, 80),
    Released("Llama 3 70B", "llama", "swiglu", 8192, 28672, 80),
    Released("Llama 3.1 405B", "llama", "swiglu", 16384, 53248, 126),
    Released("Llama 4 Scout", "llama4", "swiglu", 5120, 8192, depth=48),
    Released("Llama 4 Maverick", "llama4", "swiglu", 5120, 8192, depth=48),
    Released("Mistral 7B", "mistral", "swiglu", 4096, 14336, 32),
    Released("Mixtral 8x7B", "mixtral", "swiglu", 4096, 14336, depth=32),
    Released("Mixtral 8x22B", "mixtral", "swiglu", 6144, 16384, depth=56),
    Released("Qwen 1.8B", "qwen", "swiglu", 2048, 5504, 24),
    Released("Qwen 7B", "qwen", "swiglu", 4096, 11008, 32),
    Released("Qwen 14B", "qwen", "swiglu", 5120, 13696, 40),
    Released("Qwen 72B", "qwen", "swiglu", 8192, 24576, 80),
    Released("Qwen2.5 0.5B", "qwen2", "swiglu", 896, 4864, 24),
    Released("Qwen1.5 0.5B", "qwen2", "swiglu", 1024, 2816, 24),
    Released("Qwen2-VL 2B", "qwen2", "swiglu", 1536, 8960, depth=28),
    Released("Qwen2.5 3B", "qwen2", "swiglu", 2048, 11008, 36),
    Released("Qwen1.5 4B", "qwen2", "swiglu", 2560, 6912, 40),
    Released("Qwen2 7B", "qwen2", "swiglu", 3584, 18944, 28),
    Released("Qwen2.5-VL 7B", "qwen2", "swiglu", 3584, 18944, depth=28),
    Released("Qwen2.5 14B", "qwen2", "swiglu", 5120, 13824, 48),
    Released("Qwen2.5 32B", "qwen2", "swiglu", 5120, 27648, 64),
    Released("Qwen2.5 72B", "qwen2", "swiglu", 8192, 29568, 80),
    Released("Qwen3 0.6B", "qwen3", "swiglu", 1024, 3072, 28),
    Released("Qwen3 8B", "qwen3", "swiglu", 4096, 12288, 36),
    Released("Qwen3 32B", "qwen3", "swiglu", 5120, 25600, 64),
    Released("Qwen3 30B-A3B", "qwen3_moe", "swiglu", 2048, 768, depth=48),
    Released("Qwen3 235B-A22B", "qwen3_moe", "swiglu", 4096, 1536, depth=94),
    Released("Qwen3-Coder 480B-A35B", "qwen3_moe", "swiglu", 6144, 2560, depth=62),
    Released("Qwen3.5 35B-A3B", "qwen3_5_moe", "swiglu", 2048, 512, depth=40),
    Released("Gemma 2B", "gemma", "geglu_tanh", 2048, 16384, depth=18),
    Released("Gemma 7B", "gemma", "geglu_tanh", 3072, 24576, 28),
    Released("Gemma 2 2B", "gemma2", "geglu_tanh", 2304, 9216, 26),
    Released("Gemma 2 9B", "gemma2", "geglu_tanh", 3584, 14336, 42),
    Released("Gemma 2 27B", "gemma2", "geglu_tanh", 4608, 36864, depth=46),
    Released("T5Gemma 2B", "t5_gemma_module", "geglu_tanh", 2304, 9216, depth=26),
    Released("T5Gemma 9B", "t5_gemma_module", "geglu_tanh", 3584, 14336, depth=42),
    Released("Gemma 3 1B", "gemma3", "geglu_tanh", 1152, 6912, 26),
    Released("Gemma 3 4B", "gemma3", "geglu_tanh", 2560, 10240, depth=34),
    Released("Gemma 3 12B", "gemma3", "geglu_tanh", 3840, 15360, depth=48),
    Released("Gemma 3 27B", "gemma3", "geglu_tanh", 5376, 21504, depth=62),
    Released("Gemma 3n E2B", "gemma3n", "geglu_tanh", 2048, 8192, depth=30),
    Released("Gemma 4 E2B", "gemma4", "geglu_tanh", 1536, 6144, depth=35),
    Released("Gemma 4 E4B", "gemma4", "geglu_tanh", 2560, 10240, depth=42),
    Released("Gemma 4 31B", "gemma4", "geglu_tanh", 5376, 21504, depth=60),
    Released("Phi-3 mini", "phi3", "swiglu", 3072, 8192, 32),
    Released("Phi-3 small", "phi3small", "swiglu", 4096, 14336, depth=32),
    Released("Phi-3.5 MoE", "phimoe", "swiglu", 4096, 6400, depth=32),
    Released("DeepSeek-V3", "deepseek_v3", "swiglu", 7168, 2048, depth=61),
    Released("Kimi K2", "deepseek_v3", "swiglu", 7168, 2048, depth=61),
    Released("gpt-oss 20B", "gpt_oss", "swiglu", 2880, 2880, depth=24),
    Released("gpt-oss 120B", "gpt_oss", "swiglu", 2880, 2880, depth=36),
    Released("GLM-5", "glm_moe_dsa", "swiglu", 6144, 2048, depth=78),
    Released("MiniMax-M2.5", "minimax_m2", "swiglu", 3072, 1536, depth=62),
    Released("ChatGLM3 6B", "chatglm", "swiglu", 4096, 13696, 28),
    Released("GLM-4 9B", "chatglm", "swiglu", 4096, 13696, 40),
    Released("Baichuan 2 7B", "baichuan", "swiglu", 4096, 11008, 32),
    Released("InternLM2 7B", "internlm2", "swiglu", 4096, 14336, 32),
    Released("EXAONE 7.8B", "exaone", "swiglu", 4096, 14336, 32),
    Released("Command R 35B", "cohere", "swiglu", 8192, 22528, 40),
    Released("StableLM 3B", "stablelm", "swiglu", 2560, 6912, 32),
    Released("MiniCPM4 8B", "minicpm", "swiglu", 4096, 16384, 32, kin_only=True),
    Released("MiniCPM3 4B", "minicpm3", "swiglu", 2560, 6400, 62),
    Released("OLMo 1B", "olmo", "swiglu", 2048, 8192, depth=16),
    Released("OLMo 2 1B", "olmo2", "swiglu", 2048, 8192, depth=16),
    Released("Granite 3 2B", "granite", "swiglu", 2048, 8192, depth=40),
    Released("Zamba2 1.2B", "zamba2", "geglu", 2048, 8192, kin_only=True),
    Released("Zamba2 7B", "zamba2", "geglu", 3584, 14336, kin_only=True),
    Released("LFM2 1.2B", "lfm2", "swiglu", 2048, 8192, depth=16),
    Released("Flan-T5 small", "t5", "geglu_tanh", 512, 1024, depth=8),
    Released("Flan-T5 base", "t5", "geglu_tanh", 768, 2048, depth=12),
    Released("UL2", "t5", "swiglu", 4096, 16384, kin_only=True),
    Released("BERT base", "bert", "gelu", 768, 3072, depth=12),
    Released("BGE large", "bert", "gelu", 1024, 4096, depth=24),
    Released("GPT-2", "gpt2", "gelu_tanh", 768, 3072, depth=12),
    Released("WizardCoder 15B", "gpt_bigcode", "gelu_tanh", 6144, 24576, depth=40),
    Released("BLOOM 3B", "bloom", "gelu_tanh", 2560, 10240, depth=30),
    Released("Falcon 40B", "falcon", "gelu", 8192, 32768, 60),
    Released("MPT 7B", "mpt", "gelu", 4096, 16384, 32),
    Released("Phi-2", "phi", "gelu_tanh", 2560, 10240, depth=32),
    Released("Nemotron-H 56B", "nemotron_h", "relu2", 8192, 32768),
    Released("Nemotron 3 Nano", "nemotron_h", "relu2", 2688, 1856),
)


def _sized_as(unit: Unit) -> list[Released]:
    return [
        model
        for model in RELEASED
        if model.d_ff == unit.d_ff
        and model.d_model == unit.d_model
        and VARIANTS[model.variant].gated == unit.gated
    ]


def released_with(unit: Unit, family: str | None = None) -> list[str]:
    """Name the released models that have this unit's sizes, in one family or in any."""
    wanted = family and family.removesuffix("_text")
    return [model.name for model in _sized_as(unit) if wanted in (None, model.family)]


def released_shaped(unit: Unit, depth: int, family: str | None) -> list[str]:
    """Name the released models with this whole shape, in any framework."""
    kin = released_with(unit, family) if family else []
    return [
        model.name
        for model in _sized_as(unit)
        if (model.name in kin if model.kin_only else depth == (model.layers or model.depth))
    ]


def released_named(name: str) -> Released | None:
    """Find a model by its whole name, in any spelling: tiny-llama-1.1b, org/Llama-2-7b-hf."""
    base = re.sub(r"(-(hf|chat|instruct|it|v0\.\d))+$", "", name.lower().rpartition("/")[2])
    return next((model for model in RELEASED if _bare(model.name) == _bare(base)), None)


def _bare(name: str) -> str:
    """Drop separators, but not between digits: Llama 2 7B is not a Llama 27B."""
    return re.sub(r"(?<!\d)-|-(?!\d)", "", re.sub(r"[ _]", "-", name.lower()))
