"""Patterns for models that are made of nested configs."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from glucli.configs.transformers.config import Config
from glucli.configs.transformers.family import Family, Part, is_on
from glucli.configs.transformers.formulas import unless_in

_NOT_AS_NESTED = (
    (
        lambda c: "num_hidden_layers" in c.keys and not c.has("text_config"),
        "its sizes stand outside text_config, where transformers does not read them",
    ),
    (
        lambda c: c.builds("ForCausalLM") and "vision_config" in c.keys and not c.has("auto_map"),
        "its class is a language model's, which may not build the other towers",
    ),
)


def own(family: Family | str, absent: Mapping[str, Any] | None = {}, **details: Any) -> Part:
    """A nested config of one fixed class, whatever `model_type` it states."""
    return Part("", family, pinned=True, absent=absent, **details)


def auto(usual: str, absent: Mapping[str, Any] | None = {}, **details: Any) -> Part:
    """A nested config of whichever `model_type` it states."""
    return Part("", usual, absent=absent, **details)


def sizes(d_model: int, d_ff: int, layers: int, **others: Any) -> dict[str, Any]:
    return {"hidden_size": d_model, "intermediate_size": d_ff, "num_hidden_layers": layers} | others


def composed(**parts: Part | Family | str) -> Family:
    """A model with no FFN of its own, from its parts by key. A bare family is an `own` part."""
    keyed = (
        replace(part if isinstance(part, Part) else own(part), key=key)
        for key, part in parts.items()
    )
    family = Family(parts=tuple(keyed))
    if family.parts[0].key != "text_config" or family.parts[0].flat:
        return family
    return replace(family, doubts=_NOT_AS_NESTED)


def seeing(text: Part | str, vision: Part | str) -> Family:
    return composed(text_config=text, vision_config=vision)


def hearing(text: Part | str, audio: Part | str) -> Family:
    return composed(text_config=text, audio_config=audio)


def formerly(family: Family, old_keys: Mapping[str, str], *, wins: bool = False) -> Family:
    """Let parts stand under older keys too: where their own is missing, or always if it `wins`."""

    def is_old(key: str) -> Callable[[Config], bool]:
        return lambda c: c.has(old_keys[key]) and (wins or not c.has(key))

    def spellings(part: Part) -> tuple[Part, ...]:
        if part.key not in old_keys:
            return (part,)
        old = is_old(part.key)
        return (
            replace(part, where=lambda c: is_on(part.where, c) and not old(c)),
            replace(part, where=lambda c: is_on(part.where, c) and old(c), key=old_keys[part.key]),
        )

    parts = tuple(spelling for part in family.parts for spelling in spellings(part))
    return replace(family, parts=parts, doubts=() if "text_config" in old_keys else family.doubts)


def dual(text: Family | str, vision: Family | str) -> Family:
    """A contrastive pair of encoders, of which some classes build only one."""
    return composed(
        text_config=own(text, where=unless_in("VisionModel", "ForImageClassification")),
        vision_config=own(vision, where=unless_in("TextModel")),
    )


def clip(text: Family | str, vision: Family | str) -> Family:
    old_keys = {"text_config": "text_config_dict", "vision_config": "vision_config_dict"}
    return formerly(dual(text, vision), old_keys, wins=True)


def encoder_decoder(encoder: str, decoder: str) -> Family:
    """Any encoder, joined to any language model as its decoder."""
    return composed(
        encoder=auto(encoder, stack="encoder", architecture="Model"),
        decoder=auto(decoder, stack="decoder", architecture="ForCausalLM"),
    )
