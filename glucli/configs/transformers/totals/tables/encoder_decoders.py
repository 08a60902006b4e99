"""T5, BART and Whisper. A class may build only one of the two stacks."""

from typing import Any

from glucli.configs.transformers.config import Config
from glucli.configs.transformers.totals.body import Body, Term, TowerConfig, tower
from glucli.configs.transformers.totals.mixers import SQUARE, without_key_bias
from glucli.configs.transformers.totals.tasks import (
    TIE,
    TIED,
    audio_classifier,
    classifier,
    scores,
    untied_head,
)
from glucli.configs.transformers.totals.terms import added, dense, each, linear, nothing, vectors


def _stacks(c: TowerConfig) -> int:
    return bool(c.layers_in("encoder")) + bool(c.layers_in("decoder"))


def _layers(mixer: Term, norm: int) -> Term:
    """A decoder's layer attends twice. Each attention and each FFN has a norm."""

    def params(c: TowerConfig) -> int:
        encoder, decoder = c.layers_in("encoder"), c.layers_in("decoder")
        return (encoder + 2 * decoder) * mixer(c) + (2 * encoder + 3 * decoder) * norm * c.d

    return params


def _t5(prefix: str, vocab: int, position_tables: Term = _stacks) -> Body:
    """Its classes tie the head whatever the config says."""
    tasks: dict[str, Term] = {
        **dict.fromkeys(("Model", "EncoderModel", "ForConditionalGeneration"), nothing),
        **dict.fromkeys(("ForTokenClassification", "ForQuestionAnswering"), classifier),
        "ForSequenceClassification": added(dense, classifier),
    }
    terms = (
        vectors("vocab_size"),
        _layers(lambda c: 4 * c.d * c.heads * c["d_kv"], norm=1),
        lambda c: position_tables(c) * c["relative_attention_num_buckets"] * c.heads,
        lambda c: _stacks(c) * c.d,
    )
    body = Body(terms).built_as(prefix, tasks).aliased(head_dim="d_kv")
    body = body.unless("is_decoder")  # An encoder alone then attends twice.
    return body.given(vocab_size=vocab, d_kv=64, relative_attention_num_buckets=32)


def _stack_embeddings(c: TowerConfig) -> int:
    """Untied, each of two stacks has a table beside the shared one."""
    return (3 if _stacks(c) == 2 and not c.flag(TIE) else 1) * c["vocab_size"] * c.d


def _bart(prefix: str, vocab: int, rows: Term, **defaults: Any) -> Body:
    """Each stack has `rows` for its positions and for the LayerNorms at its ends."""
    tasks: dict[str, Term] = {
        "Model": nothing,
        "ForConditionalGeneration": untied_head,
        "ForCausalLM": untied_head,
        "ForSequenceClassification": added(dense, classifier),
        "ForQuestionAnswering": scores(2),
    }
    body = Body((_stack_embeddings, _layers(SQUARE, norm=2), lambda c: _stacks(c) * rows(c) * c.d))
    return body.built_as(prefix, tasks).given(
        vocab_size=vocab, max_position_embeddings=1024, **defaults, **TIED
    )


def _whisper_encoder_ends(c: TowerConfig) -> int:
    convolutions = linear(3 * c["num_mel_bins"], c.d) + linear(3 * c.d, c.d)
    return convolutions + (c["max_source_positions"] + 2) * c.d


def _whisper_ends(c: TowerConfig) -> int:
    decoder = (c["vocab_size"] + c["max_target_positions"] + 2) * c.d
    return (
        bool(c.layers_in("encoder")) * _whisper_encoder_ends(c)
        + bool(c.layers_in("decoder")) * decoder
    )


_WHISPER_TASKS = {
    "Model": nothing,
    "ForConditionalGeneration": untied_head,
    "ForCausalLM": untied_head,
    "ForAudioClassification": audio_classifier,
}
_POSITIONS = "max_position_embeddings"


def _has_two_vocabularies(c: Config) -> bool:
    same = c.get("decoder_vocab_size") in (None, c["vocab_size"])
    return not (same and c.flag("share_encoder_decoder_embeddings"))


_MARIAN = _bart("Marian", 58101, lambda c: c[_POSITIONS], share_encoder_decoder_embeddings=True)


BODIES = {
    "bart": _bart("Bart", 50265, lambda c: c[_POSITIONS] + 4, num_labels=3),
    "m2m_100": _bart("M2M100", 128112, lambda _: 2),
    "marian": _MARIAN.built_as("Marian", {"Model": nothing, "MTModel": untied_head}).unless(
        _has_two_vocabularies
    ),
    "mbart": _bart("MBart", 50265, lambda c: c[_POSITIONS] + 6),
    "mt5": _t5("MT5", 250112),
    "pegasus": _bart("Pegasus", 50265, lambda c: c[_POSITIONS] + 2),
    "qwen2_audio_encoder": tower(each(without_key_bias, vectors(4)), _whisper_encoder_ends).given(
        num_mel_bins=128, max_source_positions=1500
    ),
    "t5": _t5("T5", 32128),
    "umt5": _t5("UMT5", 250112, lambda c: c.layers_in("encoder") + c.layers_in("decoder")),
    "whisper": Body((_layers(without_key_bias, norm=2), _whisper_ends))
    .built_as("Whisper", _WHISPER_TASKS)
    .given(vocab_size=51865, num_mel_bins=80, classifier_proj_size=256, **TIED)
    .given(max_source_positions=1500, max_target_positions=448),
}
