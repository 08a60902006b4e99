"""Names that the declared class won't load, against what from_pretrained reports missing."""

import json
import random
import re

import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers.core_model_loading import revert_weight_conversion
from transformers.initialization import no_init_weights
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

import glucli
from glucli.checkpoints.verify import order
from glucli.checkpoints.verify.names import TABLE
from tests.checkpoints import class_modules, class_paths
from tests.support.checkpoints import write_checkpoint, write_safetensors
from tests.support.headers import config, gated, in_layers
from tests.support.runnable import tiny_model

pytestmark = pytest.mark.filterwarnings("ignore")
FFN = re.compile(r"mlp|intermediate|DenseReluDense")


def unfound(folder):
    (report,) = glucli.audit(folder).models
    return [f for f in report.findings if re.search("won't find|is transposed", f.message)]


@pytest.mark.parametrize("family", ["llama", "mixtral", "phi3", "gpt2", "gpt_oss", "bert", "t5"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("^", ""),
        ("^", "_orig_mod."),
        ("^", "module."),
        ("^", "base_model.model."),
        ("^", "student."),
        (r"^model\.", "transformer."),
        (r"^(model|transformer|bert)\.", r"\1.\1."),
        (r"^(model|transformer|bert)\.", ""),
        (r"\.1\.(?=mlp|block_sparse|intermediate)", ".1._checkpoint_wrapped_module."),
        (r"(up_proj|c_fc|w3|intermediate\.dense|wo)\.weight", r"\1.base_layer.weight"),
        (r"(up_proj|c_fc)\.weight", r"\1.weight_orig"),
        (r"(_proj|c_fc)\.weight", r"\1.parametrizations.weight.original"),
        (r"\.mlp\.", ".feed_forward."),
        ("block_sparse_moe", "mlp"),
        (r"moe\.gate\.", "moe.router."),
        (r"(experts\.\w+_proj)$", r"\1.weight"),
        (r"\.(layers|h|layer|block)\.", ".blocks."),
        (r"^(\w+)\.(layers|h|encoder|block)\.", r"\2.\1."),
        (r"\.(layers|h|layer|block)\.", r".\1.\1."),
        (r"\.(mlp|block_sparse_moe|intermediate|DenseReluDense)\.", r".\1.\1."),
        (r"\.(mlp|block_sparse_moe|DenseReluDense)\.", "."),
        (r"\.(mlp|block_sparse_moe)\.experts\.", r".experts.\1."),
    ],
)
@pytest.mark.slow
def test_it_reports_just_what_transformers_fills_at_random(tmp_path, family, old, new):
    model = tiny_model(family)
    model.save_pretrained(tmp_path)
    path = tmp_path / "model.safetensors"
    renamed = {re.sub(old, new, name, count=1): each for name, each in load_file(path).items()}
    save_file(renamed, path, {"format": "pt"})
    try:
        _, loading = type(model).from_pretrained(tmp_path, output_loading_info=True)
        lost = any(map(FFN.search, loading["missing_keys"]))
    except RuntimeError:  # Experts that it finds only in part can't be stacked.
        lost = True
    assert len(unfound(tmp_path)) == lost


@pytest.mark.parametrize(
    "prefix",
    [
        "language_model.model.",
        "model.language_model.",
        "model.language_model.model.",
        "model.",
        "model.language_model.language_model.",
        "vision_tower.language_model.",
    ],
)
def test_a_language_model_loads_only_from_its_own_place(tmp_path, prefix):
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2}
    text = sizes | {"model_type": "qwen2", "vocab_size": 32}
    settings = transformers.LlavaConfig(text_config=text, vision_config=sizes | {"hidden_size": 8})
    model = transformers.LlavaForConditionalGeneration(settings)
    model.save_pretrained(tmp_path, save_original_format=False)
    path = tmp_path / "model.safetensors"
    moved = {n.replace("model.language_model.", prefix): t for n, t in load_file(path).items()}
    save_file(moved, path, {"format": "pt"})
    _, loading = type(model).from_pretrained(tmp_path, output_loading_info=True)
    assert len(unfound(tmp_path)) == any(map(FFN.search, loading["missing_keys"]))


def test_a_doubled_prefix_is_a_warning(tmp_path):
    folder = write_checkpoint(tmp_path, in_layers(gated(), prefix="model.model.layers"), config())
    (finding,) = (f for f in glucli.audit(folder).models[0].findings if f.rule == "missing-tensor")
    assert (finding.severity, "a second `model`" in finding.message) == ("warning", True)


def test_a_prefix_that_one_class_has_is_fine_in_that_class(tmp_path):
    transformers.LlamaForQuestionAnswering(tiny_model("llama").config).save_pretrained(tmp_path)
    assert "transformer.layers.0.mlp.up_proj.weight" in load_file(tmp_path / "model.safetensors")
    assert unfound(tmp_path) == []


def test_a_model_saved_with_its_adapters_unmerged_loses_its_ffns(tmp_path):
    adapted = get_peft_model(tiny_model("llama"), LoraConfig(target_modules=["up_proj"]))
    adapted.get_base_model().save_pretrained(tmp_path)
    (finding,) = unfound(tmp_path)
    assert "merge_and_unload" in finding.help


@pytest.mark.parametrize("family", ["mixtral", "gpt_oss", "gpt2"])
def test_matrices_that_lie_the_other_way_round_do_not_load(tmp_path, family):
    model = tiny_model(family)
    model.save_pretrained(tmp_path, save_original_format=False)
    assert unfound(tmp_path) == []
    path = tmp_path / "model.safetensors"
    turn = re.compile(r"experts\.\w+_proj$|mlp\.c_\w+\.weight").search
    save_file({n: t.mT.contiguous() if turn(n) else t for n, t in load_file(path).items()}, path)
    with pytest.raises(RuntimeError):
        type(model).from_pretrained(tmp_path)
    (error,) = (f for f in glucli.audit(tmp_path).models[0].findings if f.severity == "error")
    assert "is transposed" in error.message


META = in_layers(gated(names=("w1", "w3", "w2")))


@pytest.mark.parametrize(
    ("tensors", "declared", "words"),
    [
        (META, config(), "llama has no module called w1, w3 or w2"),
        (in_layers(gated()), config("phi3"), "phi3 has no module called gate_proj or up_proj"),
    ],
)
def test_another_implementations_names_are_missing(tmp_path, tensors, declared, words):
    (finding,) = unfound(write_checkpoint(tmp_path, tensors, declared))
    assert (finding.rule, words in finding.message) == ("missing-tensor", True)


@pytest.mark.parametrize(
    ("file", "metadata", "keys"),
    [
        ("consolidated.safetensors", None, {}),
        ("model.safetensors", {"format": "mlx"}, {}),
        ("model.safetensors", None, {"auto_map": {"AutoModel": "own.LlamaModel"}}),
    ],
)
def test_weights_for_another_loader_keep_their_names(tmp_path, file, metadata, keys):
    write_safetensors(tmp_path / file, META, metadata=metadata)
    (tmp_path / "config.json").write_text(json.dumps(config(**keys)))
    assert unfound(tmp_path) == []


@pytest.mark.slow
def test_the_table_is_that_of_the_installed_transformers():
    assert TABLE.read_text() == "".join(class_modules.table())


@pytest.mark.slow
def test_a_sample_of_the_paths_is_that_of_the_installed_transformers():
    rows = (line.partition(" | ") for line in order.TABLE.read_text().splitlines())
    listed = {name: row for names, _, row in rows for name in names.split()}
    for name, model_type in random.Random(0).sample(sorted(class_paths.classes().items()), 40):
        assert listed.get(name, "") == (class_paths.row_of(name, model_type) or "").rstrip(), name


@pytest.mark.slow
@pytest.mark.parametrize("model_type", MODEL_MAPPING_NAMES)
def test_no_class_is_said_to_miss_its_own_names(tmp_path, model_type):
    try:
        declared = transformers.AutoConfig.for_model(model_type)
        with torch.device("meta"), no_init_weights():
            model = transformers.AutoModel.from_config(declared)
    except Exception as error:
        pytest.skip(f"its defaults build nothing: {error}")
    first_layers = {n: t for n, t in model.state_dict().items() if not re.search(r"\.\d\d", n)}
    for tensors in (first_layers, revert_weight_conversion(model, first_layers)):
        declared.architectures = [type(model).__name__]
        shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
        folder = write_checkpoint(tmp_path, shapes, json.loads(declared.to_json_string(False)))
        assert unfound(folder) == []
