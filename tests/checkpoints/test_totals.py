"""A checkpoint's total is right or unknown, though no header marks a buffer or a tied copy."""

import json

import pytest
import torch
import transformers
from safetensors.torch import save_file

import glucli
from tests.configs.families.gaps import NEEDS
from tests.support.checkpoints import write_checkpoint
from tests.support.headers import D, F, config, gated, in_layers, read
from tests.support.referee import build
from tests.support.runnable import tiny_model

pytestmark = pytest.mark.filterwarnings("ignore")
TABLE = (100, D)
LAYERS = 2 * (3 * D * F + D * D + D)


@pytest.mark.parametrize(
    ("model_type", "model_class", "keys"),
    [
        ("bart", "BartForConditionalGeneration", {"tie_word_embeddings": False}),
        ("d_fine", "DFineModel", {}),
        ("detr", "DetrModel", {}),
        ("esm", "EsmForProteinFolding", {"is_folding_model": True}),
        ("groupvit", "GroupViTModel", {}),
        ("ibert", "IBertModel", {}),
        ("levit", "LevitModel", {}),
        ("mobilevitv2", "MobileViTV2Model", {}),
        ("poolformer", "PoolFormerModel", {}),
        ("rt_detr_v2", "RTDetrV2Model", {}),
        ("sam", "SamModel", {}),
        ("sam2", "Sam2Model", {}),
        ("speecht5_hifigan", "SpeechT5HifiGan", {}),
        ("videoprism", "VideoPrismClipModel", {}),
        ("visual_bert", "VisualBertModel", {"bypass_transformer": True}),
    ],
)
@pytest.mark.slow
def test_a_model_has_transformers_total_and_no_fault(tmp_path, model_type, model_class, keys):
    named = {"model_type": model_type, "architectures": [model_class]}
    model = build(named | NEEDS.get(model_type, {}) | keys)
    untied = {id(t): (name, t) for name, t in model.state_dict(keep_vars=True).items()}
    tensors = {
        name: ("F32" if tensor.is_floating_point() else "I64", tuple(tensor.shape))
        for name, tensor in untied.values()
    }
    folder = write_checkpoint(tmp_path, tensors, json.loads(model.config.to_json_string()))
    (report,) = glucli.audit(folder).models
    assert report.total.params == model.num_parameters()
    assert [f for f in report.findings if f.rule.endswith(("-mismatch", "-tensor"))] == []

    (folder / "config.json").unlink()
    assert glucli.audit(folder).models[0].total.params in (None, model.num_parameters())


def test_an_untied_t5_counts_the_head_that_it_stores(tmp_path):
    settings = transformers.T5Config(d_model=32, d_ff=64, num_layers=1, vocab_size=100)
    model = transformers.T5ForConditionalGeneration(settings)
    model.lm_head.weight = torch.nn.Parameter(torch.ones(100, 32))
    model.config.tie_word_embeddings = False
    model.save_pretrained(tmp_path)
    assert glucli.audit(tmp_path).models[0].total.params == model.num_parameters()


@pytest.mark.parametrize(("tied", "tables"), [(True, 1), (False, 2)])
def test_a_stored_head_counts_unless_it_is_tied(tmp_path, tied, tables):
    attention = {f"self_attn.{name}_proj.weight": (D, D) for name in "qkv"}
    buffers = {"self_attn.rotary_emb.inv_freq": (8,), "post_attention_layernorm.weight": (D,)}
    tensors = in_layers(gated() | attention | buffers) | {"model.norm.weight": (D,)}
    tensors |= {"model.embed_tokens.weight": TABLE, "lm_head.weight": TABLE}
    settings = config(architectures=["LlamaForCausalLM"], vocab_size=100, tie_word_embeddings=tied)
    layer = 3 * D * F + 4 * D * D + 2 * D
    assert read(tmp_path, tensors, settings).total_params == 2 * layer + D + tables * 100 * D


@pytest.mark.parametrize(
    ("keys", "counted"),
    [
        ({"tie_word_embeddings": False}, True),
        ({"tie_word_embeddings": True}, False),
        ({"transformers_version": "4.40.0"}, False),
        ({"transformers_version": "5.1.0"}, False),
        ({"transformers_version": "4.50.0", "text_config": {}}, False),
        ({"text_config": {"tie_word_embeddings": True}}, False),
    ],
)
@pytest.mark.parametrize("head", ["lm_head", "vocab_projector", "output_projection"])
def test_a_head_that_may_be_a_copy_leaves_the_total_unknown(tmp_path, keys, counted, head):
    tensors = in_layers(gated()) | {"model.embed_tokens.weight": TABLE, f"{head}.weight": TABLE}
    total = read(tmp_path, tensors, config("never_seen", **keys)).total_params
    assert total == (LAYERS + 2 * 100 * D if counted else None)


@pytest.mark.parametrize(("owner", "learnt"), [("backbone.layer1", 0), ("layer1", 4 * D)])
def test_only_a_detectors_batch_norms_are_frozen(tmp_path, owner, learnt):
    """The released DETR counts batches in one frozen norm; torchvision's first ResNets in none."""
    parts = ("weight", "bias", "running_mean", "running_var")
    tensors = {f"{owner}.0.{norm}.{part}": (D,) for norm in ("bn1", "down.1") for part in parts}
    tensors[f"{owner}.0.down.1.num_batches_tracked"] = ("I64", ())
    assert read(tmp_path, in_layers(gated()) | tensors).total_params == LAYERS + learnt


def test_weights_without_the_declared_ffn_have_no_total(tmp_path):
    reading = read(tmp_path, {"model.embed_tokens.weight": TABLE}, config())
    assert (reading.certain, reading.total_params) == (False, None)


def total_of_copies(folder, model):
    """Save every name in the state dict, as a converter does, and no config."""
    tensors = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    save_file(tensors, folder / "model.safetensors")
    return glucli.audit(folder).models[0].total.params


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_values_tell_a_copy_of_the_embedding_from_a_head(tmp_path, family, tied):
    settings = tiny_model(family).config
    settings.tie_word_embeddings = tied
    model = transformers.AutoModelForCausalLM.from_config(settings)
    assert total_of_copies(tmp_path, model) == model.num_parameters()


def test_berts_head_is_copied_with_its_bias(tmp_path):
    model = transformers.BertForMaskedLM(tiny_model("bert").config)
    assert total_of_copies(tmp_path, model) == model.num_parameters()


def test_other_equal_matrices_may_be_tied_or_clones(tmp_path):
    model = tiny_model("llama")
    model.box_heads = torch.nn.ModuleList([torch.nn.Linear(8, 4)] * 3)
    assert total_of_copies(tmp_path, model) is None
    model.box_heads = torch.nn.ModuleList([torch.nn.Linear(8, 4) for _ in range(3)])
    assert total_of_copies(tmp_path, model) == model.num_parameters()


@pytest.mark.parametrize("name", ["pe", "tril", "cos", "mel_filters", "positional_embedding"])
def test_a_buffer_of_other_code_is_never_counted(tmp_path, name):
    model = tiny_model("llama")
    model.register_buffer(name, torch.arange(64.0).sin().view(8, 8))
    assert total_of_copies(tmp_path, model) is None
    model.save_pretrained(tmp_path)
    assert glucli.audit(tmp_path).models[0].total.params in (None, model.num_parameters())


def test_lagunas_router_bias_is_not_taken_for_deepseeks_buffer(tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "moe_intermediate_size": 16}
    settings = transformers.LagunaConfig(num_hidden_layers=2, num_experts=8, vocab_size=99, **sizes)
    model = transformers.LagunaForCausalLM(settings)
    assert total_of_copies(tmp_path, model) in (None, model.num_parameters())


@pytest.mark.parametrize("value", [0.01, 0.25], ids=["float32", "widened from bfloat16"])
def test_a_learnt_table_of_positions_counts(tmp_path, value):
    model = tiny_model("llama")
    model.pos_embed = torch.nn.Parameter(torch.full((8, 8), value))
    assert total_of_copies(tmp_path, model) == model.num_parameters()
