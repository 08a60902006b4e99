"""The few shapes that most families share. Sizes are left to each family."""

from glucli.configs.keys import shown
from glucli.configs.transformers.config import Config
from glucli.configs.transformers.family import Family, Recipe
from glucli.configs.transformers.formulas import either, times
from glucli.ffn.activations import IN_TRANSFORMERS

COMPOSITE = Family()
"""No FFN of its own: start here for a model made of nested configs."""

GATED = Family((Recipe(gated=True),)).given(hidden_act="silu")
"""Mistral's: no biases, and no key that adds them."""

LLAMA = GATED.but(biases="mlp_bias").given(mlp_bias=False)

CLASSIC = Family((Recipe(gated=False, biases=True),))
"""Two matrices with biases, for a family that has no `hidden_act`."""

PLAIN = CLASSIC.given(hidden_act="gelu")
"""BERT's and GPT-NeoX's."""

GPT2 = (
    CLASSIC.renamed(d_model="n_embd", layers="n_layer", activation="activation_function")
    .but(d_ff=either("n_inner", times(4, "n_embd")))
    .given(activation_function="gelu_new")
)


def _t5_gated(c: Config) -> bool:
    if c.has("is_gated_act"):
        return c.flag("is_gated_act")
    gated = _t5_named(c)[0]
    if not gated:
        _t5_activation(c)  # A name such as swiglu is refused, and was not meant as a plain FFN.
    return gated


def _t5_activation(c: Config) -> str:
    if c.has("dense_act_fn"):
        return c.activation("dense_act_fn")
    if c.text("feed_forward_proj") == "gated-gelu":
        c.trace.spelling = "gelu_new"
        return "gelu_tanh"
    return c.activation("feed_forward_proj", prefix="gated-")


def _t5_named(c: Config) -> tuple[bool, str]:
    """Return the gating and the activation's name that feed_forward_proj stands for."""
    name = c.text("feed_forward_proj")
    bare = "gelu_new" if name == "gated-gelu" else name.removeprefix("gated-")
    return name.startswith("gated-"), bare


def _t5_keys_agree(c: Config) -> None:
    if "feed_forward_proj" not in c.keys:
        return
    gated, name = _t5_named(c)
    runs = _t5_activation(c)
    wrong: dict[str, object] = {} if _t5_gated(c) == gated else {"is_gated_act": gated}
    if IN_TRANSFORMERS.get(name, runs) != runs:
        wrong["dense_act_fn"] = name
    if wrong:
        key = next(iter(wrong))
        slight = key == "dense_act_fn" and (gated, name, runs) == (True, "gelu_new", "gelu")
        c.keys.remark(
            "activation-mismatch",
            (key,),
            f"{key} is {shown(c.raw(key))}, "
            f"but feed_forward_proj is {shown(c.raw('feed_forward_proj'))}",
            f"make them agree: transformers obeys {key}, and other runtimes may not",
            wrong,
            "note" if slight else None,
        )


T5 = (
    Family(
        (Recipe(_t5_gated, _t5_activation, d_model="d_model", d_ff="d_ff", layers="num_layers"),)
    )
    .but(stack="encoder")
    .plus(
        stack="decoder",
        layers=either("num_decoder_layers", lambda c: c.before_aliases["num_layers"]),
        where=lambda c: not c.builds("EncoderModel", "ForTokenClassification"),
    )
    .given(feed_forward_proj="relu")
    .aliased(hidden_size="d_model", num_hidden_layers="num_layers")
    .checked(_t5_keys_agree)
)
