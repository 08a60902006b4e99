"""What a task's class adds to the bare model, and the pattern of a decoder."""

from typing import Any

from msgspec.structs import replace

from glucli.configs.transformers.config import UnknownError
from glucli.configs.transformers.family import SizeRule, Switch, is_on, size_of
from glucli.configs.transformers.totals.body import Body, Term, TowerConfig, tower
from glucli.configs.transformers.totals.terms import each, linear, nothing, routers, vectors

TIE = "tie_word_embeddings"
TIED: dict[str, Any] = {TIE: True}


def labels(c: TowerConfig) -> int:
    if "num_labels" in c.keys or not c.has("id2label"):
        return c.count("num_labels") if c.has("num_labels") else 2
    if not isinstance(names := c.raw("id2label"), dict):
        raise UnknownError("id2label")
    return len(names)


def classifier(c: TowerConfig) -> int:
    return linear(c.d, labels(c))


def audio_classifier(c: TowerConfig) -> int:
    width, layer_weights = c["classifier_proj_size"], c.flag("use_weighted_layer_sum")
    return layer_weights * (c.depth + 1) + linear(c.d, width) + linear(width, labels(c))


def scores(count: int) -> Term:
    return lambda c: linear(c.d, count)


def untied_head(c: TowerConfig) -> int:
    return 0 if c.flag(TIE) else c["vocab_size"] * c.d


def own_head(c: TowerConfig) -> int:
    """In a class that never ties it."""
    return c["vocab_size"] * c.d


def _token_classifier(c: TowerConfig) -> int:
    key = "token_classification_bias"
    if key in c.keys and not c.flag(key):  # Only the newer classes obey it.
        raise UnknownError(key)
    return classifier(c)


def decoder(
    prefix: str,
    vocab: int,
    *layer: Term,
    norms: SizeRule = 2,
    norm: int = 1,
    head: Term = untied_head,
    head_bias: Switch = False,
    trunk: str = "",
    **defaults: Any,
) -> Body:
    """Embeddings, layers with `norms` norms of `norm` vectors each, routers and a last norm.

    `trunk` follows the prefix in the classes of a text model whose family also sees or hears.
    """
    layers = each(*layer, vectors(lambda c: size_of(norms, c) * norm))
    body = tower(vectors("vocab_size"), layers, routers, vectors(norm), vocab_size=vocab)
    causal = "LMHeadModel" if prefix == "GPT2" else "ForCausalLM"
    tasks: dict[str, Term] = {
        causal: lambda c: head(c) + is_on(head_bias, c) * c["vocab_size"],
        f"{trunk}Model": nothing,
        f"{trunk}ForSequenceClassification": lambda c: c.d * labels(c),
        f"{trunk}ForTokenClassification": _token_classifier,
        f"{trunk}ForQuestionAnswering": scores(2),
    }
    return replace(body.built_as(prefix, tasks).given(**defaults), usual=prefix + causal)
