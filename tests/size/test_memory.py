"""Memory on each device, against what real training steps hold."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.utils.checkpoint import checkpoint
from transformers import Qwen3MoeConfig
from transformers.activations import ACT2FN
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeSparseMoeBlock

import glucli
from glucli.configs.frameworks.registry import HOMES
from glucli.ffn.memory import HABITS
from tests.support.training import D_FF, D_MODEL, LAYERS, TOKENS, Ffn, saved_bytes, state_bytes

GIB = 2**30
ACTIVATIONS = {"swiglu": "silu", "geglu": "gelu", "reglu": "relu"}


def per_device(**flags):
    sizes = {"d_ff": D_FF, "layers": LAYERS, "tokens": TOKENS, "dtype": "float32"}
    return glucli.size(D_MODEL, **sizes | flags).per_device


def network(variant):
    activation = ACT2FN[ACTIVATIONS.get(variant, variant)]
    return torch.nn.Sequential(*(Ffn(activation, variant in ACTIVATIONS) for _ in range(LAYERS)))


@pytest.mark.parametrize("variant", ["swiglu", "geglu", "reglu", "gelu", "relu", "relu2"])
def test_eager_activations_are_what_autograd_saves(variant):
    model = network(variant)
    assert per_device(variant=variant).activations == saved_bytes(model, model)


@pytest.mark.parametrize("variant", ["swiglu", "reglu", "gelu", "relu", "relu2"])
def test_fused_activations_are_what_the_compilers_partitioner_saves(variant):
    backend = aot_autograd(
        fw_compiler=lambda graph, _: graph, partition_fn=min_cut_rematerialization_partition
    )
    layer = network(variant)[0]
    torch.compiler.reset()
    measured = saved_bytes(layer, torch.compile(layer, backend=backend))
    assert per_device(variant=variant, kernel="fused", layers=1).activations == measured


def test_recomputation_keeps_only_the_inputs():
    model = network("swiglu")

    def recomputed(x):
        for layer in model:
            x = checkpoint(layer, x, use_reentrant=True)
        return x

    assert per_device(recompute=True).activations == saved_bytes(model, recomputed)


@pytest.mark.parametrize(
    "name", ["gelu_new", "gelu_fast", "gelu_python", "gelu_accurate", "gelu_python_tanh"]
)
def test_a_gelu_that_transformers_writes_out_saves_more(tmp_path, name):
    config = {"model_type": "gpt2", "n_embd": D_MODEL, "n_inner": D_FF, "n_layer": LAYERS}
    (tmp_path / "config.json").write_text(json.dumps(config | {"activation_function": name}))
    size, model = glucli.size(source=tmp_path, tokens=TOKENS, dtype="float32"), network(name)
    assert size.per_device.activations == saved_bytes(model, model)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("adamw", torch.optim.AdamW),
        ("muon", torch.optim.Muon),
        ("adafactor", torch.optim.Adafactor),
        ("momentum", lambda weights: torch.optim.SGD(weights, momentum=0.9)),
        ("sgd", torch.optim.SGD),
    ],
)
def test_state_is_what_the_optimizer_holds_after_a_step(name, make):
    model, held = network("swiglu"), per_device(optimizer=name)
    measured = state_bytes(model, make(model.parameters()))
    assert [held.weights, held.gradients, held.optimizer] == measured


def test_8_bit_state_is_what_torchao_holds():
    from torchao.optim import AdamW8bit

    layer = torch.nn.Sequential(*(torch.nn.Linear(*s, bias=False) for s in [(64, 256), (256, 64)]))
    optimizer = AdamW8bit(layer.parameters())
    layer(torch.randn(TOKENS, 64)).sum().backward()
    with torch.compiler.set_stance("force_eager"):
        optimizer.step()
    moments = [s[name] for s in optimizer.state.values() for name in ("exp_avg", "exp_avg_sq")]
    size = glucli.size(64, d_ff=256, variant="gelu", dtype="float32", optimizer="adamw-8bit")
    assert size.per_device.optimizer == sum(m.codes.nbytes + m.scale.nbytes for m in moments)


def test_transformers_experts_keep_two_more_copies_of_each_token_than_the_rule():
    sizes = {"hidden_size": D_MODEL, "moe_intermediate_size": D_FF, "num_experts": 4}
    block = Qwen3MoeSparseMoeBlock(Qwen3MoeConfig(**sizes, num_experts_per_tok=2))
    for weight in block.parameters():
        torch.nn.init.normal_(weight)
    held = per_device(experts=4, top_k=2, layers=1)
    copies = 2 * 2 * TOKENS * D_MODEL * 4
    scores_and_indices = saved_bytes(block, lambda x: block(x[None])) - held.activations - copies
    assert 0 <= scores_and_indices <= TOKENS * (4 + 2 * 10) * 4


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    store = tmp_path_factory.mktemp("ranks") / "store"
    command = [sys.executable, "-m", "tests.support.training", str(store)]
    root = Path(__file__).parents[2]
    ranks = [subprocess.Popen([*command, r], cwd=root, stdout=subprocess.PIPE) for r in "01"]
    try:
        measured = [json.loads(rank.communicate(timeout=300)[0]) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    return {name: max(rank[name] for rank in measured) for name in measured[0]}


@pytest.mark.slow
def test_sharded_state_and_activations_are_what_two_processes_hold(two_ranks):
    stages = {name: {"zero": n} for n, name in enumerate(["ddp", "zero1", "zero2", "fsdp"])}
    for name, flags in (stages | {"tp": {"tp": 2}}).items():
        held = per_device(gpus=2, **flags)
        assert two_ranks[name] == [held.weights, held.gradients, held.optimizer], name
    assert two_ranks["pipeline"] == per_device(pp=2).activations
    assert two_ranks["gathered"] == per_device(tp=2, framework="torchtitan").activations


LLAMA_3 = {"d": 4096, "d_ff": 14336, "layers": 32, "gpus": 8}
QWEN_3 = {"d": 2048, "d_ff": 768, "layers": 48, "experts": 128, "top_k": 8, "gpus": 16, "ep": 8}


@pytest.mark.parametrize(
    ("model", "state", "saved"), [(LLAMA_3, 39.375, 11.5), (QWEN_3, 40.5, 13.5)]
)
def test_megatron_fuses_and_keeps_float32_gradients(model, state, saved):
    held = glucli.size(**model, zero=1, framework="megatron").per_device
    assert (held.total - held.activations, held.activations) == (state * GIB, saved * GIB)


def test_torchtitan_shards_float32_weights():
    size = glucli.size(**LLAMA_3, framework="torchtitan")
    held = size.per_device
    assert [held.weights, held.gradients, held.optimizer] == [
        size.params * n / 8 for n in (4, 4, 8)
    ]


def test_only_megatron_cuts_experts_beside_expert_parallelism():
    whole, cut = (glucli.size(**QWEN_3, tp=2, engine=name) for name in ("vllm", "megatron"))
    assert whole.per_device.weights == 2 * cut.per_device.weights == whole.params * 2 // 8


def test_habits_belong_to_known_frameworks():
    assert HABITS.keys() <= HOMES.keys()


def test_the_fullest_stage_need_not_be_the_first():
    flags = {"d_ff": 64, "experts": 64, "layers": 4, "pp": 2, "tokens": 1}
    assert glucli.size(64, dense_layers=2, **flags).per_device.weights == 2 * 64 * 3 * 64 * 64 * 2


def test_a_model_is_said_not_to_fit_but_never_to_fit(glu):
    flags = ["size", "sample_configs/swiglu-llama.json", "--gpus", 8, "--device", "h100"]
    flags[1] = Path(__file__).parents[2] / flags[1]
    replicated, sharded = (glu(*flags, "--zero", stage).out for stage in (0, 3))
    assert "does not fit" in replicated
    assert "leaves at most" in sharded
    assert "fit" not in sharded


def test_the_rest_of_the_model_counts_against_the_device():
    config = Path(__file__).parents[2] / "sample_configs/swiglu-llama.json"
    size = glucli.size(source=config, gpus=8, zero=3, device="h100")
    assert size.memory.room == 80 * GIB - 6_738_415_616 * 16 // 8 - size.per_device.activations


def test_the_room_names_what_was_counted(glu):
    assert "one FFN layer alone leaves" in glu("size", "--d", 4096, "--device", "h100").out
    assert "the FFNs alone" in glu("size", "--d", 512, "--layers", 2, "--device", "h100").out


def test_torchtitans_selective_checkpointing_may_yet_make_room():
    flags = {**LLAMA_3, "framework": "torchtitan", "device": "h100", "tokens": 32768}
    memory = glucli.size(**flags).memory
    assert (memory.room < 0, memory.condition) == (True, "if selective checkpointing is off")


@pytest.mark.parametrize(
    ("flags", "status"),
    [("--gpus 8", 1), ("--gpus 8 --zero 3", 0), ("--recompute", 1), ("--no-recompute", 1), ("", 0)],
)
def test_training_that_was_asked_about_and_does_not_fit_fails(glu, flags, status):
    outcome = glu("size", "--d", 4096, "--layers", 64, "--device", "h100", *flags.split())
    assert outcome.status == status


SCRIPT = "torchrun pretrain_gpt.py --num-layers 80 --hidden-size 8192 --num-attention-heads 64"
SCRIPT += " --swiglu --tensor-model-parallel-size 8 --micro-batch-size 1 --seq-length 2048 "
STAGES = "--pipeline-model-parallel-size"
SIZES = {"num_layers": 8, "hidden_size": 1024, "num_attention_heads": 8}
OWN_SETUPS = {
    "megatron": (
        f"{SCRIPT}{STAGES} 4 --use-distributed-optimizer --recompute-granularity full",
        (4, 1, True, 2048, "adamw"),
    ),
    "megatron, attention recomputed": (
        f"{SCRIPT}--recompute-granularity selective --use-megatron-fsdp --optimizer muon",
        (1, 3, False, 2048, "muon"),
    ),
    "nemo": (
        {
            "model": SIZES
            | {"ffn_hidden_size": 4096, "encoder_seq_length": 512, "micro_batch_size": 2}
            | {"pipeline_model_parallel_size": 2, "activations_checkpoint_granularity": "full"}
            | {"optim": {"name": "distributed_fused_adam"}, "peft": {"peft_scheme": None}}
        },
        (2, 1, True, 1024, "adamw"),
    ),
    "gpt-neox": (
        SIZES
        | {"pipe-parallel-size": 0, "zero_optimization": {"stage": 2}, "seq-length": 512}
        | {"checkpoint-activations": True, "train_micro_batch_size_per_gpu": 4},
        (1, 2, True, 2048, "adamw"),
    ),
    "nanotron": (
        {
            "model": {"model_config": {"is_llama_config": True, "hidden_size": 1024}},
            "parallelism": {"pp": 2, "recompute_layer": True},
            "optimizer": {"zero_stage": 1},
            "tokens": {"micro_batch_size": 3, "sequence_length": 256},
        },
        (2, 1, True, 768, "adamw"),
    ),
    "olmo": (
        {
            "model": {"d_model": 1024, "n_layers": 8, "n_heads": 8, "block_type": "sequential"}
            | {"max_sequence_length": 512, "include_bias": False},
            "device_train_microbatch_size": 2,
        },
        (1, 3, False, 1024, "momentum"),
    ),
    "llm-foundry": (
        {
            "model": {"name": "mpt_causal_lm", "d_model": 1024, "n_layers": 8, "max_seq_len": 512},
            "fsdp_config": {"sharding_strategy": "SHARD_GRAD_OP", "activation_checkpointing": True},
            "device_train_microbatch_size": 2,
        },
        (1, 2, True, 1024, "adamw"),
    ),
    "lingua": (
        {
            "model": {"dim": 1024, "n_layers": 8, "n_heads": 8},
            "distributed": {"fsdp_type": "full_shard"},
            "data": {"batch_size": 2, "seq_len": 512},
        },
        (1, 3, False, 1024, "adamw"),
    ),
    "maxtext": (
        {"base_config": "base.yml", "base_emb_dim": 1024, "per_device_batch_size": 0.5},
        (1, 3, True, 1024, "adamw"),
    ),
}


def saved(folder, config):
    is_script = isinstance(config, str)
    path = folder / ("run.sh" if is_script else "run.yaml")
    path.write_text(config if is_script else json.dumps(config))
    return path


@pytest.mark.parametrize(("config", "expected"), OWN_SETUPS.values(), ids=OWN_SETUPS)
def test_a_trainers_file_sets_its_own_step(tmp_path, config, expected):
    size = glucli.size(source=saved(tmp_path, config), gpus=64)
    spread = size.parallelism
    assert (spread.pp, spread.zero, size.memory.recompute, size.tokens, size.optimizer) == expected
    assert not [each for each in size.cautions if "settle" in each]


@pytest.mark.parametrize(
    ("trainer", "keys", "is_settled"),
    [
        ("llm-foundry", {"fsdp_config": {"data_parallel_shard_degree": 8}}, True),
        ("llm-foundry", {"fsdp_config": {"sharding_strategy": "HYBRID_SHARD"}}, False),
        ("olmo", {"fsdp": {"sharding_strategy": "HYBRID_SHARD"}}, False),
        ("lingua", {"distributed": {"fsdp_type": "full_shard", "dp_shard": 8}}, True),
        ("maxtext", {"ici_fsdp_parallelism": 8, "ici_data_parallelism": -1}, True),
    ],
)
def test_more_groups_that_each_hold_a_copy_save_nothing(tmp_path, trainer, keys, is_settled):
    file = saved(tmp_path, OWN_SETUPS[trainer][0] | keys)
    one, many = (glucli.size(source=file, gpus=gpus) for gpus in (8, 64))
    assert many.per_device == one.per_device
    assert any("settle" in each for each in many.cautions) != is_settled
    assert (
        glucli.size(source=file, gpus=64, zero=3).per_device.weights * 8 == one.per_device.weights
    )


def test_the_embedding_and_the_head_may_have_stages_of_their_own(tmp_path):
    script = saved(tmp_path, f"{SCRIPT}{STAGES} 82")
    one_layer = glucli.size(source=script, device="h100", pp=80).per_device.weights
    assert glucli.size(source=script, device="h100").per_device.weights == one_layer


def test_flags_override_the_file(tmp_path):
    flags = f"{STAGES} $PP --use-distributed-optimizer --recompute-granularity full"
    script = saved(tmp_path, SCRIPT + flags)
    size = glucli.size(source=script, gpus=64, pp=2, zero=0, tokens=8, recompute=False)
    assert not size.memory.recompute
    assert (size.parallelism.pp, size.parallelism.zero, size.tokens) == (2, 0, 8)
    assert size.cautions == []


@pytest.mark.parametrize(
    ("flags", "verdict", "status"),
    [
        (f"{STAGES} 8 --use-distributed-optimizer", "leaves at most", 0),
        ("", "does not fit", 1),
        ("--recompute-granularity full --recompute-method block", "does not fit", 1),
        (f"{STAGES} $PP", "unless --pp makes room", 1),
        ("--deepspeed --deepspeed_config ds.json", "unless --zero makes room", 1),
        ("--optimizer-cpu-offload", "unless optimizer_cpu_offload makes room", 1),
        ('"$@"', "may not fit", 1),
    ],
)
def test_a_verdict_is_firm_only_where_the_file_settles_it(glu, tmp_path, flags, verdict, status):
    outcome = glu("size", saved(tmp_path, SCRIPT + flags), "--gpus", 64, "--device", "h100")
    assert (verdict in " ".join(outcome.out.split()), outcome.status) == (True, status)


@pytest.mark.parametrize(("d_ff", "status"), [(10922, 1), (11008, 0)])
def test_a_given_width_that_will_not_split_fails(glu, d_ff, status):
    assert glu("size", "--d", 4096, "--d-ff", d_ff, "--tp", 8).status == status
