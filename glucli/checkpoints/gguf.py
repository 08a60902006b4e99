"""What a GGUF file's metadata adds to its tensors: the family, the activation, routing and heads.

The file hardly ever names the activation. llama.cpp fixes it for each architecture, and the
table gives the one with which that architecture's models were trained.
"""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct, structs

from glucli.ffn.model import Evidence, Fact, Heads, Routing, StackKind, Unit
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
        mellum nanbeige""",
    "gelu_tanh": """gemma gemma2 gemma3 gemma4 gemma-embedding gpt2 gptj phi2 bloom starcoder
        starcoder2 codeshell gemma4-assistant""",
    "gelu": "bert falcon gptneox mpt modern-bert jina-bert-v2 jina-bert-v3 nomic-bert-moe",
    "relu2": "arcee nemotron nemotron_h nemotron_h_moe jais2 plm rwkv6 rwkv7",
    "relu": "smallthinker",
    "clamped_swiglu": "gpt-oss minimax-m3",
    "xielu": "apertus",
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
_RENORMALISED = Routing("softmax", renormalised=True, scale=1.0)
_AS_SCORED = Routing("softmax", renormalised=False, scale=1.0)
# What llama.cpp fixes for an architecture. It reads the rest from the metadata.
_ROUTINGS = {
    **dict.fromkeys(("llama", "qwen3moe", "gpt-oss"), _RENORMALISED),
    **dict.fromkeys(("qwen2moe", "olmoe"), _AS_SCORED),
    **dict.fromkeys(("deepseek2", "glm4moe"), Routing()),
    "lfm2moe": Routing(renormalised=True, scale=1.0),
}
_ROUTING_KEYS: Mapping[Fact, str] = {
    "scoring": "expert_gating_func",
    "renormalised": "expert_weights_norm",
    "scale": "expert_weights_scale",
    "groups": "expert_group_count",
    "groups_chosen": "expert_group_used_count",
}
_SCORINGS: Mapping[object, str] = {1: "softmax", 2: "sigmoid"}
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
        return (value, evidence) if isinstance(value, int) and value > 0 else None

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
        if not isinstance(count, int) or count < 0:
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
            return value or 1.0
        return value or 1 if isinstance(value, int) else None

    def _usual_scoring(self) -> str | None:
        if self.architecture != "deepseek2":
            return "sigmoid" if self.architecture == "glm4moe" else None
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
        activation = next((a for a, names in _ARCHITECTURES.items() if name in names.split()), None)
        if self.family == "t5":
            activation = "gelu_tanh" if unit.gated else "relu"
        if activation is None or kind not in ("text", "mtp"):
            return None
        return activation, Evidence(f"general.architecture = {name}")
