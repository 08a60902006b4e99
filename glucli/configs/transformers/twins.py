"""Pairs of classes that build the same model, one with the FFN's gate and one without."""

from collections.abc import Mapping

from msgspec import Struct


class Twin(Struct, frozen=True):
    model_type: str
    defaults: Mapping[str, object]
    """The first class's defaults where the twin has others, which must then be written out."""
    lacks: Mapping[str, object] = {}
    """The switches that the twin ignores, each with its default in the first class."""
    scales_rope: bool = False
    """It does so unless the config describes its rotary embedding."""


_LLAMA: Mapping[str, object] = {
    "hidden_size": 4096,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_ARCEE = {
    "hidden_size": 2560,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
    "bos_token_id": 128000,
    "eos_token_id": 128001,
}
_MISTRAL = {**_LLAMA, "max_position_embeddings": 131072, "num_key_value_heads": 8}
_QWEN3 = {
    "vocab_size": 151936,
    "num_key_value_heads": 32,
    "head_dim": 128,
    "max_position_embeddings": 32768,
    "rms_norm_eps": 1e-6,
    **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id")),
}
TWINS = {
    "llama": Twin("arcee", _LLAMA),
    "arcee": Twin("llama", _ARCEE),
    "mistral": Twin("arcee", _MISTRAL, lacks={"sliding_window": 4096}),
    "qwen3": Twin("apertus", _QWEN3, lacks={"use_sliding_window": False}, scales_rope=True),
}


def twin_keys(config: Mapping[str, object]) -> dict[str, object] | None:
    """Return the keys that add or remove the gate and change nothing else, if any do."""
    own = str(config.get("model_type"))
    twin = TWINS.get(own)
    if (
        twin is None
        or "auto_map" in config
        or any(config.get(*each) for each in twin.lacks.items())
    ):
        return None
    keys: dict[str, object] = {"model_type": twin.model_type}
    if isinstance(classes := config.get("architectures"), list):
        if classes != [f"{own.title()}ForCausalLM"]:  # The twins differ in their other heads.
            return None
        keys["architectures"] = [f"{twin.model_type.title()}ForCausalLM"]
    keys |= {key: value for key, value in twin.defaults.items() if key not in config}
    if twin.scales_rope:
        keys |= _own_rope(config)
    return keys


def _own_rope(config: Mapping[str, object]) -> dict[str, object]:
    """Write out the unscaled rotary embedding, and the base, that a config leaves to defaults."""
    key = "rope_scaling" if "rope_scaling" in config else "rope_parameters"
    stated = config.get(key) or config.get("rope_parameters")
    rope = stated if isinstance(stated, Mapping) else {"rope_type": "default"}
    if stated and ("rope_theta" in rope or "rope_theta" in config):
        return {}
    return {key: {**rope, "rope_theta": config.get("rope_theta", 10000.0)}}
