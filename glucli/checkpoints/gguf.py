"""What a GGUF file's metadata adds to its tensors: the family, the activation, routing and heads.

The file hardly ever names the activation. llama.cpp fixes it for each architecture, and the
table gives the one with which that architecture's models were trained.
"""

from collections.abc import Mapping
from math import isfinite
from typing import Any

from msgspec import Struct, structs

from glucli.ffn.model import Evidence, Fact, Heads, Role, Routing, StackKind, Unit
from glucli.ffn.variants import UNKNOWN_KIND, kind_named

_ARCHITECTURES = {
    "silu": """llama llama4 llama-embed deci baichuan refact eurobert stablelm qwen qwen2 qwen2moe
        qwen2vl qwen3 qwen3moe qwen3next qwen3vl qwen3vlmoe qwen35 qwen35moe phi3 phimoe plamo
        plamo2 plamo3 orion internlm2 minicpm minicpm3 jamba xverse command-r cohere2 dbrx olmo
        olmo2 olmoe openelm arctic deepseek deepseek2 deepseek2-ocr chatglm glm4 glm4moe glm-dsa
        jais exaone exaone4 exaone-moe granite granitemoe granitehybrid chameleon bailingmoe
        bailingmoe2 dots1 afmoe ernie4_5 ernie4_5-moe falcon-h1 hunyuan-moe hunyuan-dense
        hunyuan_vl smollm3 lfm2 lfm2moe dream llada llada-moe seed_oss grovemoe minimax-m2 cogvlm
        rnd1 pangu-embedded mistral3 mistral4 paddleocr mimo2 kimi-linear neo-bert nomic-bert
        rwkv6qwen2 arwkv7 cohere2moe muse-glimmer deepseek32 laguna hy_v3 minimax-01 maincoder
        mellum nanbeige bailingmoe3 beam bitnet clef clover_moe deepseek4 deepseek41 dflash
        domynedge dots3note eagle3 flint glm5-next granite_swa graniteswitch hrm_text hy_v4
        k2-horizon kolibri1 lfm3 limite maion-coder maple metis16 mistral-large4 moshi muse-spark
        qwen3tts qwen4exp ricursive sensenova_u1 step35 talkie vllm-decision2 xing4_0 zaya1
        zonos3""",
    "gelu_tanh": """gemma gemma2 gemma3 gemma4 gemma-embedding gpt2 gptj phi2 bloom starcoder
        starcoder2 codeshell gemma4-assistant gemma3n gemma-embedding2 grok kokoro""",
    "gelu": """bert falcon gptneox mpt modern-bert jina-bert-v2 jina-bert-v3 nomic-bert-moe
        pockettts spark2_5 tiny-voca wavtokenizer-dec""",
    "relu2": "arcee nemotron nemotron_h nemotron_h_moe jais2 plm rwkv6 rwkv7",
    "relu": "smallthinker",
    "clamped_swiglu": "gpt-oss minimax-m3",
    "softcapped_swiglu": "inkling2 inkling2_loop",
    "situ": "kimi-k3 kimi-k31",
    "xielu": "apertus",
}
_ACTIVATIONS = {name: each for each, names in _ARCHITECTURES.items() for name in names.split()}
_SPARSE_LAYERS = 10
"""So many of Gemma 3n's first layers keep only the largest of the gate's outputs."""
_CLAMP_KEYS: Mapping[Role, tuple[str, ...]] = {
    "dense": ("swiglu_clamp", "swiglu_clamp_shexp"),
    "shared": ("swiglu_clamp_shexp",),
    "routed": ("swiglu_clamp_exp",),
}
# Architectures that are not the transformers model type with other separators.
_FAMILIES = {
    "qwen2moe": "qwen2_moe",
    "qwen2vl": "qwen2_vl",
    "qwen3moe": "qwen3_moe",
    "qwen3next": "qwen3_next",
    "qwen3vl": "qwen3_vl",
    "qwen3vlmoe": "qwen3_vl_moe",
    "qwen35": "qwen3_5",
    "qwen35moe": "qwen3_5_moe",
    "deepseek2": "deepseek_v2",
    "glm4moe": "glm4_moe",
    "gptneox": "gpt_neox",
    "starcoder": "gpt_bigcode",
    "command-r": "cohere",
    "phi2": "phi",
    "modern-bert": "modernbert",
    "t5encoder": "t5",
    "gemma3": "gemma3_text",
}
# What llama.cpp fixes for an architecture. It reads the rest from the metadata.
_FIXED = {
    Routing("softmax", renormalised=True, scale=1.0): """llama qwen3moe gpt-oss arctic clover_moe
        dbrx ernie4_5-moe gemma4 granite granite_swa granitehybrid granitemoe grok hunyuan-moe
        maion-coder maple metis16 minicpm minimax-01 mistral3 qwen35moe qwen3next qwen3vlmoe
        qwen4exp rnd1""",
    Routing("softmax", renormalised=False, scale=1.0): """qwen2moe olmoe jamba llada-moe
        nomic-bert-moe""",
    Routing("softmax", renormalised=False): "deepseek",
    Routing("softmax"): "bailingmoe",
    Routing("sigmoid", renormalised=True, scale=1.0): "mimo2",
    Routing("sigmoid", renormalised=False, scale=1.0): "llama4",
    Routing("sigmoid"): "nemotron_h_moe",
    Routing(renormalised=True, scale=1.0): "lfm2moe minimax-m2 smallthinker",
    Routing(renormalised=True): "kimi-linear",
    Routing(): """afmoe bailingmoe2 bailingmoe3 beam cohere2moe deepseek2 deepseek2-ocr deepseek32
        deepseek4 dots1 dots3note exaone-moe flint glm-dsa glm4moe glm5-next hy_v3 hy_v4 k2-horizon
        kimi-k3 kimi-k31 laguna minimax-m3 mistral-large4 mistral4 step35 xing4_0""",
}
_ROUTINGS = {name: fixed for fixed, names in _FIXED.items() for name in names.split()}
_UNSTATED = {
    "sigmoid": "afmoe beam cohere2moe glm-dsa glm4moe glm5-next hy_v3 k2-horizon laguna step35",
    "softmax": "deepseek2-ocr xing4_0",
}
"""The scoring of a file that has no expert_gating_func."""
_ROUTING_KEYS: Mapping[Fact, str] = {
    "scoring": "expert_gating_func",
    "renormalised": "expert_weights_norm",
    "scale": "expert_weights_scale",
    "groups": "expert_group_count",
    "groups_chosen": "expert_group_used_count",
}
_SCORINGS: Mapping[object, str] = {1: "softmax", 2: "sigmoid", 4: "sqrtsoftplus"}
_GLM_LITE_DEPTHS, _GLM_LITE_VOCABULARY = (47, 48), 154_880


class Metadata(Struct, frozen=True):
    values: Mapping[str, object]

    @property
    def architecture(self) -> str:
        name = self.values.get("general.architecture")
        return name if isinstance(name, str) else ""

    @property
    def family(self) -> str:
        return _FAMILIES.get(self.architecture, self.architecture.replace("-", "_"))

    def count(self, name: str) -> tuple[int, Evidence] | None:
        """Return one of the architecture's positive numbers, such as block_count."""
        key = f"{self.architecture}.{name}"
        value = self.values.get(key)
        evidence = Evidence(f"{key} = {value}")
        return (value, evidence) if type(value) is int and value > 0 else None

    @property
    def known(self) -> bool:
        """llama.cpp builds an FFN for this architecture, so its keys mean what they do there."""
        return self.architecture in _ACTIVATIONS or self.family == "t5"

    def at(self, name: str, layer: int) -> float | None:
        """Return a number that is given once, or as a list with one for each layer."""
        value = self.values.get(f"{self.architecture}.{name}")
        if isinstance(value, list):
            value = value[layer] if layer < len(value) else None
        return value if isinstance(value, int | float) else None

    def modifier(self, role: Role, layer: int) -> str:
        """Return what goes before the activation's name in this layer."""
        if self.architecture == "gemma3n":
            return "sparse_" * (layer < _SPARSE_LAYERS)
        clamped = any((self.at(key, layer) or 0) > 0 for key in _CLAMP_KEYS[role])
        return "clamped_" * (clamped and _ACTIVATIONS.get(self.architecture) == "silu")

    def heads(self, kind: StackKind) -> tuple[Heads | None, Heads | None]:
        """Return the heads for queries, and those for keys and values."""
        if kind not in ("text", "mtp"):
            return None, None
        queries = self._heads("attention.head_count")
        grouped = f"{self.architecture}.attention.head_count_kv" in self.values
        return queries, self._heads("attention.head_count_kv") if grouped else queries

    def _heads(self, name: str) -> Heads | None:
        """Hybrid models list a count for each layer, with 0 where there is no attention."""
        key = f"{self.architecture}.{name}"
        value = self.values.get(key)
        counts = set(value if isinstance(value, list) else [value]) - {0}
        count = counts.pop() if len(counts) == 1 else None
        if type(count) is not int or count < 0:
            return None
        return Heads(count, Evidence(f"{key} = {count}"))

    def routing(self, *, biased: bool) -> tuple[Routing, dict[Fact, Evidence]]:
        """Return how llama.cpp routes, which is not always how the model was trained to."""
        name = self.architecture
        if (fixed := _ROUTINGS.get(name)) is None:
            return Routing(), {}
        facts: dict[str, Any] = {"selection_bias": biased}
        evidence: dict[Fact, Evidence] = {}
        for fact, end in _ROUTING_KEYS.items():
            key = f"{name}.{end}"
            if getattr(fixed, fact) is not None:
                evidence[fact] = Evidence(f"general.architecture = {name}")
            elif key not in self.values:
                facts[fact] = self._routing_fact(fact, 0)
                evidence[fact] = Evidence(f"{key} is absent", defaulted=True)
            elif isinstance(value := self.values[key], int | float):
                facts[fact] = self._routing_fact(fact, value)
                evidence[fact] = Evidence(f"{key} = {value:g}")
        return structs.replace(fixed, **facts), evidence

    def _routing_fact(self, fact: Fact, value: float) -> object:
        """To llama.cpp, 0 and an absent key are the same."""
        if fact == "scoring":
            return _SCORINGS.get(value) if value else self._usual_scoring()
        if fact == "renormalised":
            return bool(value)
        if fact == "scale":
            return float(value or 1) if isfinite(value) else None
        return value or 1 if type(value) is int and value >= 0 else None

    def _usual_scoring(self) -> str | None:
        if self.architecture != "deepseek2":
            return next((s for s, of in _UNSTATED.items() if self.architecture in of.split()), None)
        if self.values.get("deepseek2.block_count") not in _GLM_LITE_DEPTHS:
            return "softmax"
        size = self.count("vocab_size")  # llama.cpp knows GLM-4.7 Lite by these sizes.
        return size and ("sigmoid" if size[0] == _GLM_LITE_VOCABULARY else "softmax")

    def activation(self, kind: StackKind, unit: Unit) -> tuple[str, Evidence] | None:
        name = self.architecture
        if name == "clip":  # Its use_gelu stands for either form of GELU, so it tells too little.
            silu = self.values.get("clip.use_silu") is True and kind == "vision"
            return ("silu", Evidence("clip.use_silu = true")) if silu else None
        if isinstance(written := self.values.get(f"{name}.hidden_activation"), str):
            _, activation = kind_named(written) or UNKNOWN_KIND
            evidence = Evidence(f"{name}.hidden_activation = {written}")
            return (activation, evidence) if activation else None
        activation = _ACTIVATIONS.get(name)
        if self.family == "t5":
            activation = "gelu_tanh" if unit.gated else "relu"
        if activation is None or kind not in ("text", "mtp"):
            return None
        return activation, Evidence(f"general.architecture = {name}")
