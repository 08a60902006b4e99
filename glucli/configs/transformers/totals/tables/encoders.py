"""BERT and its descendants."""

from collections.abc import Mapping
from typing import Any

from glucli.configs.transformers.config import Config
from glucli.configs.transformers.head_table import HEADS
from glucli.configs.transformers.totals.body import Body, Term, TowerConfig
from glucli.configs.transformers.totals.mixers import SQUARE, square_attention
from glucli.configs.transformers.totals.tasks import TIE, TIED, classifier, scores, untied_head
from glucli.configs.transformers.totals.terms import (
    added,
    dense,
    each,
    linear,
    nothing,
    vectors,
    when,
)

_LAYERS = each(SQUARE, vectors(4))
_CROSS = when("add_cross_attention", each(SQUARE, vectors(2)))


def _width(c: TowerConfig) -> int:
    """The embeddings', in a class that lets it differ from the layers'."""
    return c["embedding_size"] if "embedding_size" in c.defaults else c.d


def _embeddings(c: TowerConfig) -> int:
    types = c.count("type_vocab_size") if "type_vocab_size" in c.defaults else 0
    return (c["vocab_size"] + c["max_position_embeddings"] + types + 2) * _width(c)


def _vocabulary(c: TowerConfig) -> int:
    """A dense layer and a LayerNorm, then the scores, whose bias is never tied."""
    width = _width(c)
    return (c.d + 3) * width + linear(0 if c.flag(TIE) else width, c["vocab_size"])


def _predictions(c: TowerConfig) -> int:
    """BERT's head keeps its bias twice, and only tying makes them one."""
    return _vocabulary(c) + (0 if c.flag(TIE) else c["vocab_size"])


def _encoder(
    prefix: str, vocab: int, tasks: Mapping[str, Term], *terms: Term, **defaults: Any
) -> Body:
    body = Body((_embeddings, *terms)).built_as(prefix, tasks)
    return body.given(vocab_size=vocab, max_position_embeddings=512, **TIED).given(**defaults)


_TASKS: dict[str, Term] = {
    "Model": dense,
    "ForMaskedLM": _predictions,
    "ForCausalLM": _predictions,
    "ForSequenceClassification": added(dense, classifier),
    "ForMultipleChoice": added(dense, scores(1)),
    "ForTokenClassification": classifier,
    "ForQuestionAnswering": classifier,
}
_BERT_TASKS = _TASKS | {
    "LMHeadModel": _predictions,
    "ForPreTraining": added(dense, _predictions, scores(2)),
    "ForNextSentencePrediction": added(dense, scores(2)),
}
_ALBERT_TASKS = _TASKS | {"ForPreTraining": added(dense, _predictions, classifier)}
_UNPOOLED_TASKS = _TASKS | {
    "Model": nothing,
    "ForMaskedLM": _vocabulary,
    "ForCausalLM": _vocabulary,
}
_ELECTRA_TASKS = {task: term for task, term in _UNPOOLED_TASKS.items() if "Choice" not in task}
_ELECTRA_TASKS["ForPreTraining"] = added(dense, scores(1))


def _bert(prefix: str, vocab: int, tasks: Mapping[str, Term] = _TASKS) -> Body:
    return _encoder(prefix, vocab, tasks, _LAYERS, _CROSS, type_vocab_size=2)


def _widening(c: TowerConfig) -> int:
    return linear(_width(c), c.d)


def _modern_norm(c: TowerConfig) -> int:
    return (1 + c.flag("norm_bias")) * c.d


def _modern_head(last: Term) -> Term:
    return added(lambda c: linear(c.d, c.d, c.flag("classifier_bias")), _modern_norm, last)


_MODERN_TASKS = {
    "Model": nothing,
    "ForMaskedLM": _modern_head(
        added(untied_head, when("decoder_bias", lambda c: c["vocab_size"]))
    ),
    "ForSequenceClassification": _modern_head(classifier),
    "ForTokenClassification": _modern_head(classifier),
    "ForQuestionAnswering": _modern_head(classifier),
    "ForMultipleChoice": _modern_head(scores(1)),
}


def _git_projection(c: TowerConfig) -> int:
    width = c.part("vision").d
    return linear(width, c.d) + 2 * c.d + c.count("num_image_with_embedding") * width


_GIT_TASKS = {"Model": nothing, "ForCausalLM": added(untied_head, lambda c: c["vocab_size"])}


def _positive(c: Config, key: str) -> int:
    """DeBERTa writes -1 for a size that is off."""
    return 0 if c.raw(key) == -1 else c.count(key)


def _deberta_positions(c: TowerConfig) -> int:
    """Absolute ones, a table of relative ones, and each layer's own projections of those."""
    longest = c["max_position_embeddings"]
    normed = "layer_norm" in _names(c, "norm_rel_ebd")
    rows = c.flag("position_biased_input") * longest + 2 * normed
    if not c.flag("relative_attention"):
        return rows * c.d
    rows += 2 * (
        _positive(c, "position_buckets") or _positive(c, "max_relative_positions") or longest
    )
    own = 0 if c.flag("share_att_key") else len({"c2p", "p2c"} & _names(c, "pos_att_type"))
    return rows * c.d + c.depth * own * dense(c)


def _names(c: TowerConfig, key: str) -> set[str]:
    """Read a list, or names with bars between them."""
    value = c.raw(key)
    names = value if isinstance(value, list) else str(value).lower().split("|")
    return {str(name).strip() for name in names}


def _deberta_convolution(c: TowerConfig) -> int:
    taps = c.count("conv_kernel_size")
    return taps and linear(taps * (c.d // c["conv_groups"]), c.d) + 2 * c.d


def _deberta_predictions(c: TowerConfig) -> int:
    return _predictions(c) if c.flag("legacy") else dense(c) + 2 * c.d + c["vocab_size"]


def _has_other_widths(c: Config) -> bool:
    d = c["hidden_size"]
    usual = {"embedding_size": d, "pooler_hidden_size": d, "attention_head_size": d // c[HEADS]}
    return any(c.get(key) not in (None, width) for key, width in usual.items())


BODIES = {
    "albert": _encoder(
        "Albert", 30000, _ALBERT_TASKS, lambda c: c["inner_group_num"] * _LAYERS(c), _widening
    ).given(embedding_size=128, type_vocab_size=2),
    "bert": _bert("Bert", 30522, _BERT_TASKS),
    "camembert": _bert("Camembert", 30522),
    "deberta-v2": Body((_LAYERS, _deberta_positions, _deberta_convolution))
    .plus(vectors(lambda c: c["vocab_size"] + c.count("type_vocab_size") + 2))
    .built_as("DebertaV2", _TASKS | {"Model": nothing, "ForMaskedLM": _deberta_predictions})
    .unless(_has_other_widths)
    .given(vocab_size=128100, max_position_embeddings=512, position_biased_input=True)
    .given(conv_groups=1, legacy=True, **TIED),
    "distilbert": _encoder("DistilBert", 30522, _UNPOOLED_TASKS, _LAYERS),
    "electra": _bert("Electra", 30522, _ELECTRA_TASKS)
    .plus(lambda c: 0 if _width(c) == c.d else _widening(c))
    .given(embedding_size=128),
    "git": _encoder("Git", 30522, _GIT_TASKS, _LAYERS, _git_projection).given(
        max_position_embeddings=1024, tie_word_embeddings=False
    ),
    "modernbert": Body((vectors("vocab_size"), _modern_norm))
    .plus(each(square_attention("attention_bias"), _modern_norm, _modern_norm))
    .built_as("ModernBert", _MODERN_TASKS)
    .given(vocab_size=50368, decoder_bias=True, **TIED),
    "mpnet": _encoder("MPNet", 30527, _TASKS, _LAYERS, relative_attention_num_buckets=32).plus(
        lambda c: c["relative_attention_num_buckets"] * c.heads
    ),
    "roberta": _bert("Roberta", 50265),
    "xlm-roberta": _bert("XLMRoberta", 30522),
}
