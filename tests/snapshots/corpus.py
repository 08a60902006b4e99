"""A small project with one input of each kind, for the snapshots of whole outputs."""

import json
import re
import shutil
from pathlib import Path

from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

from tests.support import weights
from tests.support.checkpoints import write_checkpoint
from tests.support.headers import config, gated, in_layers, routed, without

SAMPLES = Path(__file__).parents[2] / "sample_configs"

_GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128}
_LLAMA = {"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32}
TEXTS = {
    "hf/gptq.json": {"model_type": "llama", **_LLAMA, "quantization_config": _GPTQ},
    "hf/unknown-gptq.json": {
        "model_type": "acme",
        "hidden_act": "swiglu",
        "torch_dtype": "float16",
        **_LLAMA,
        "quantization_config": _GPTQ,
    },
    "hf/deepseek.json": {"model_type": "deepseek_v3", "n_routed_experts": 100, "n_group": 8},
    "hf/gpt2.json": {"model_type": "gpt2", "n_embd": 768, "intermediate_size": 2048},
    "hf/gpt-oss.json": {"model_type": "gpt_oss", "hidden_size": 2880, "swiglu_limit": 5},
    "hf/gemma3.json": {"model_type": "gemma3", "architectures": [], "dtype": "float16"},
    "hf/t5.json": {"model_type": "t5", "d_model": 512, "feed_forward_proj": "swiglu"},
    "trainers/megatron.sh": "H=4096\ntorchrun pretrain_gpt.py --num-layers 32 --hidden-size $H \\\n"
    "  --ffn-hidden-size 10922 --swiglu --num-attention-heads 32 --disable-bias-linear\n",
    "trainers/neox.yml": "num_layers: 32\nhidden_size: 4096\nnum_attention_heads: 32\n"
    "pipe_parallel_size: 1\nactivation: swiglu\nintermediate_size: 11008\nuse_bias_in_mlp: false\n",
    "trainers/olmo.yaml": "model:\n  d_model: 4096\n  n_layers: 32\n  mlp_hidden_size: 22016\n"
    "  block_type: sequential\n",
    "trainers/foundry.yaml": "model:\n  name: mpt_causal_lm\n  d_model: 1536\n  n_layers: 12\n"
    "  ffn_config:\n    ffn_type: mptglu\n",
    "trainers/params.json": {"dim": 4096, "n_layers": 32, "n_heads": 32, "multiple_of": 256},
}


class SnapshotText(SingleFileSnapshotExtension):
    _write_mode = WriteMode.TEXT
    file_extension = "txt"

    @classmethod
    def get_snapshot_name(cls, *, test_location, index=0):
        test, _, command = test_location.testname.partition("[")
        return re.sub(r"\W+", "-", command or test).strip("-")


def write_corpus(root):
    shutil.copytree(SAMPLES, root / "samples")
    for name, content in TEXTS.items():
        (root / name).parent.mkdir(exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content, indent=2)
        (root / name).write_text(text)

    # A mixture beside a tower, with two widths to pad, is the widest audit there is.
    text = {"intermediate_size": 8224, "intermediate_size_mlp": 16416, "num_hidden_layers": 48}
    llama4 = {"model_type": "llama4", "text_config": text | {"interleave_moe_layer_step": 2}}
    (root / "llama4.json").write_text(json.dumps(llama4))

    mixtral = config("mixtral", num_local_experts=4, num_experts_per_tok=2)
    write_checkpoint(root / "sharded", in_layers(gated()), config(), shards=2)
    write_checkpoint(root / "mixtral", in_layers(routed(range(4))), mixtral)
    write_checkpoint(root / "bare", in_layers(gated()))
    write_checkpoint(root / "halved", in_layers(gated(80)), config())
    write_checkpoint(root / "gateless", without(in_layers(gated()), "1.mlp.gate"), config())

    dense = weights.dense(layers=2)
    gate, up = weights.name(1, "gate"), weights.name(1, "up")
    weights.save(root / "dense", dense)
    weights.save(root / "swapped", dense | {gate: dense[up], up: dense[gate]})
    weights.save(root / "gptq", weights.quantized(dense, weights.gptq))
    weights.save(root / "fp8", weights.quantized(dense, weights.fp8))
    weights.save_gguf(root / "q8.gguf", dense)

    llama = config(hidden_size=128, intermediate_size=512, num_hidden_layers=2)
    packed = llama | {"quantization_config": _GPTQ | {"group_size": 32}}
    other = weights.dense(layers=2, seed=1)
    weights.save(root / "base", dense, llama)
    weights.save(root / "base-gptq", weights.quantized(dense, weights.gptq), packed)
    weights.save(root / "tuned", {key: t + 0.05 * other[key] for key, t in dense.items()}, llama)
    ragged = config(hidden_size=256, intermediate_size=400, num_hidden_layers=2)
    weights.save(root / "ragged", weights.dense(2, 256, 400), ragged)
