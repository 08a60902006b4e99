"""How a trainer's file says that a step is run: stages, sharding, recomputation and batch.

Only `size` asks, and only about memory, so this is apart from reading the model.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from math import ceil, prod
from typing import Any

from glucli.configs.keys import as_number
from glucli.configs.options import Options
from glucli.ffn.memory import Setup
from glucli.formats.text.document import Document
from glucli.formats.text.unresolved import MORE_FLAGS, Unresolved
from glucli.limits import MAX_LAYERS, MAX_WIDTH

_DEEPEST = 4
_USUAL_NODE = 8
_OFF = {"none", "null", "false", "no", "off", "0", "", "[]", "{}"}
# These save memory in ways that glu doesn't count.
_SAVES = re.compile(
    r"(\w+_)?(cpu_offload|host_offload|offloading)|offload_(optimizer|param)"
    r"|use_precision_aware_optimizer|fp8_param(_gather)?|peft(_config)?|lora_r"
    r"|freeze_(?!vision|audio)\w+|context_parallel_size|(ici|dcn)_(context|sequence)_parallelism"
)
_OPTIMIZERS = {"8bit": "adamw-8bit", "adam": "adamw", "muon": "muon", "adafactor": "adafactor"}
_OPTIMIZERS |= {"lion": "momentum", "distributed_optim": "adamw"}  # Lion keeps one moment.
_FSDP = {"full_shard": 3, "hybrid_shard": 3, "shard_grad_op": 2, "_hybrid_shard_zero2": 2}
_FSDP |= {"no_shard": 0}


class _Run:
    """A file's settings by name, or by section and name, wherever in it they stand."""

    def __init__(self, document: Document) -> None:
        self.places: dict[str, list[tuple[Options, str]]] = defaultdict(list)
        self.unsettled: dict[str, str] = {}
        """For each field of a Setup, a key that leaves it open."""
        self.defaulted: dict[str, str] = {}
        self._gather(Options(document))

    def _gather(self, keys: Options) -> None:
        section = "".join(f"{_plain(name)}." for name in keys.path[-1:])
        for key, value in keys.values.items():
            for name in {_plain(key), section + _plain(key)}:
                self.places[name].append((keys, key))
            if isinstance(value, Mapping) and len(keys.path) < _DEEPEST:
                self._gather(keys.section(key))

    def value(self, field: str, *names: str) -> Any:
        """Return the first of these that is set, or its likely value."""
        for name in names:
            stated = [keys.stated(key) for keys, key in self.places.get(name, ())]
            if values := [value for value in stated if value is not None]:
                if any(isinstance(each, Unresolved) or each != values[0] for each in values):
                    self.unsettled.setdefault(field, name)
                return values[0].likely if isinstance(values[0], Unresolved) else values[0]
        self.defaulted.setdefault(field, names[0])
        return None

    def word(self, field: str, *names: str) -> str:
        """Return it in lower case, or nothing if it is switched off."""
        word = str(self.value(field, *names)).lower()
        return "" if word in _OFF else word

    def count(self, field: str, *names: str, least: int = 1, most: int = MAX_WIDTH) -> int | None:
        value = self.value(field, *names)
        if isinstance(number := as_number(value), int) and 0 <= number <= most:
            return max(number, least)
        if value is not None:
            self.unsettled.setdefault(field, names[0])
        return None

    def stages(self, *names: str) -> int:
        return prod(self.count("pp", name, most=MAX_LAYERS) or 1 for name in names)

    def tokens(self, batch: str, *lengths: str) -> int | None:
        sequences, length = self.count("tokens", batch), self.count("tokens", *lengths)
        return sequences * length if sequences and length else None

    def stage(self, name: str, stages: Mapping[str, int], default: int) -> int:
        if (word := self.word("zero", name)) and word not in stages:
            self.unsettled.setdefault("zero", name)
        return stages.get(word, default)

    def group(self, name: str) -> int | None:
        """Return a number of devices, unless it is -1, for all that are left."""
        return None if self.word("zero", name) == "-1" else self.count("zero", name)

    def node(self, name: str) -> int:
        """This key confines sharding to a part of the devices, which is most often one node."""
        self.unsettled.setdefault("zero", name)
        return _USUAL_NODE

    def optimizer(self, *names: str, default: str = "adamw") -> str:
        word = self.word("optimizer", *names) or default
        if known := next((_OPTIMIZERS[mark] for mark in _OPTIMIZERS if mark in word), None):
            return known
        self.unsettled.setdefault("optimizer", names[0])
        return "adamw"

    def recomputes(self, name: str, *whole: str) -> bool:
        """Any value but those that recompute `whole` layers saves a part that glu can't count."""
        if (word := self.word("recompute", name)) and word not in whole:
            self.unsettled.setdefault("recompute", name)
        return word in whole


def _plain(key: object) -> str:
    return str(key).lstrip("-").replace("-", "_")


def _recomputes_in_core(run: _Run, prefix: str) -> bool:
    """Selective recomputation is attention's, unless it lists modules. A block is some layers."""
    if run.word("recompute", f"{prefix}_granularity") != "full":
        if re.search("mlp|moe|experts", run.word("recompute", "recompute_modules")):
            run.unsettled["recompute"] = "recompute_modules"
        return run.recomputes("moe_layer_recompute")
    if run.word("recompute", f"{prefix}_method") == "block":
        run.unsettled["recompute"] = f"{prefix}_num_layers"
    return "recompute" not in run.unsettled


def _megatron(run: _Run) -> Setup:
    zero = int(bool(run.word("zero", "use_distributed_optimizer")))
    if run.word("zero", "use_torch_fsdp2"):
        zero = 3
    elif run.word("zero", "use_megatron_fsdp", "use_custom_fsdp"):
        stages = {"no_shard": 0, "optim": 1, "optim_grads": 2, "optim_grads_params": 3}
        zero = run.stage("data_parallel_sharding_strategy", stages, 3)
    elif run.word("zero", "deepspeed"):  # Its own JSON file decides, and may offload too.
        zero = run.count("zero", "zero_stage", least=0, most=3) or zero
        run.unsettled["zero"] = "deepspeed_config"
    is_partial = zero and (run.count("zero", "num_distributed_optimizer_instances") or 1) > 1
    is_old = run.word("recompute", "checkpoint_activations")
    return Setup(
        run.stages("pipeline_model_parallel_size"),
        zero,
        bool(is_old) or _recomputes_in_core(run, "recompute"),
        run.tokens("micro_batch_size", "model.seq_length", "seq_length", "encoder_seq_length"),
        run.optimizer("optimizer.optimizer", "optimizer"),
        run.node("num_distributed_optimizer_instances") if is_partial else None,
    )


def _nemo(run: _Run) -> Setup:
    zero = int("distributed" in run.word("zero", "optim.name"))
    if run.word("zero", "fsdp"):
        zero = run.stage("fsdp_sharding_strategy", {"full": 3, "grad": 2}, 3)
    return Setup(
        run.stages("pipeline_model_parallel_size"),
        zero,
        _recomputes_in_core(run, "activations_checkpoint"),
        run.tokens("micro_batch_size", "encoder_seq_length", "seq_length"),
        run.optimizer("optim.name"),
    )


def _neox(run: _Run) -> Setup:
    return Setup(
        run.stages("pipe_parallel_size"),
        run.count("zero", "zero_optimization.stage", least=0, most=3) or 0,
        run.recomputes("checkpoint_activations", "true"),
        run.tokens("train_micro_batch_size_per_gpu", "seq_length"),
        run.optimizer("optimizer.type"),
    )


def _nanotron(run: _Run) -> Setup:
    """Every stage above 0 shards only the optimizer."""
    return Setup(
        run.stages("parallelism.pp"),
        min(run.count("zero", "optimizer.zero_stage", least=0) or 0, 1),
        run.recomputes("parallelism.recompute_layer", "true"),
        run.tokens("tokens.micro_batch_size", "tokens.sequence_length"),
        run.optimizer("optimizer_factory.name"),
    )


def _olmo(run: _Run) -> Setup:
    is_sharded = run.word("zero", "distributed_strategy") in ("", "fsdp")
    is_hybrid = is_sharded and "hybrid" in run.word("zero", "fsdp.sharding_strategy")
    return Setup(
        zero=run.stage("fsdp.sharding_strategy", _FSDP, 3) if is_sharded else 0,
        recompute=run.recomputes("activation_checkpointing", "whole_layer"),
        tokens=run.tokens("device_train_microbatch_size", "model.max_sequence_length"),
        optimizer=run.optimizer("optimizer.name", default="lionw"),
        zero_group=run.node("fsdp.sharding_strategy") if is_hybrid else None,
    )


def _foundry(run: _Run) -> Setup:
    is_sharded = run.value("zero", "fsdp_config") is not None
    recompute = run.recomputes("fsdp_config.activation_checkpointing", "true")
    if recompute and run.word("recompute", target := "activation_checkpointing_target"):
        recompute, run.unsettled["recompute"] = False, target
    return Setup(
        zero=run.stage("fsdp_config.sharding_strategy", _FSDP, 3) if is_sharded else 0,
        recompute=recompute,
        tokens=run.tokens("device_train_microbatch_size", "model.max_seq_len", "max_seq_len"),
        optimizer=run.optimizer("optimizer.name"),
        zero_group=_composer_group(run),
    )


def _composer_group(run: _Run) -> int | None:
    """Without a degree, a hybrid strategy shards within each node."""
    if group := run.group("fsdp_config.data_parallel_shard_degree"):
        return group
    is_hybrid = "hybrid" in run.word("zero", "fsdp_config.sharding_strategy")
    is_replicated = (run.group("fsdp_config.data_parallel_replicate_degree") or 1) > 1
    return run.node("data_parallel_shard_degree") if is_hybrid or is_replicated else None


def _lingua(run: _Run) -> Setup:
    """With a dp_shard of 1, it shards over all devices."""
    group = run.group("distributed.dp_shard")
    return Setup(
        zero=run.stage("distributed.fsdp_type", _FSDP, 0),
        recompute=run.recomputes("selective_activation_checkpointing"),
        tokens=run.tokens("data.batch_size", "data.seq_len"),
        zero_group=None if group == 1 else group,
    )


def _litgpt(run: _Run) -> Setup:
    """It always shards over several devices. Its fine-tuning scripts then recompute too."""
    if trains := "train.micro_batch_size" in run.places:
        run.unsettled["recompute"] = "the script that reads it"
    return Setup(
        zero=3 * trains,
        tokens=run.tokens("train.micro_batch_size", "train.max_seq_length", "block_size"),
        optimizer=run.optimizer("optimizer.class_path", "optimizer"),
    )


def _maxtext(run: _Run) -> Setup:
    """The defaults are base.yml's. Its batch is each device's, and may be a fraction."""
    axes = [
        f"{net}_fsdp{turned}_parallelism" for net in ("ici", "dcn") for turned in ("", "_transpose")
    ]
    sizes = [run.word("zero", axis) for axis in axes]
    is_sharded = sizes[0] != "1" or not {"", "1"}.issuperset(sizes)
    is_fixed = is_sharded and sizes[0] and "-1" not in sizes
    batch = as_number(run.value("tokens", "per_device_batch_size")) or 12
    batch *= prod(run.count("tokens", f"{net}_tensor_parallelism") or 1 for net in ("ici", "dcn"))
    if (pp := run.stages("ici_pipeline_parallelism", "dcn_pipeline_parallelism")) > 1:
        run.unsettled["tokens"] = "num_pipeline_microbatches"
    return Setup(
        pp,
        3 if is_sharded else int(bool(run.word("zero", "shard_optimizer_over_data"))),
        "remat_policy" not in run.places or run.recomputes("remat_policy", "full"),
        ceil(min(max(batch, 0), MAX_WIDTH) * (run.count("tokens", "max_target_length") or 2048)),
        run.optimizer("opt_type"),
        prod(run.group(axis) or 1 for axis in axes) if is_fixed else None,
    )


_READERS: Mapping[str, Callable[[_Run], Setup]] = {
    "megatron": _megatron,
    "nemo": _nemo,
    "gpt-neox": _neox,
    "nanotron": _nanotron,
    "olmo": _olmo,
    "llm-foundry": _foundry,
    "lingua": _lingua,
    "litgpt": _litgpt,
    "maxtext": _maxtext,
}


def setup_in(document: Document, trainer: str) -> tuple[Setup, dict[str, str]] | None:
    """Return what a trainer's file sets, and for each field that it leaves open, the reason.

    Under "other" is a setting that saves memory in a way that glu doesn't count.
    """
    if trainer not in _READERS:
        return None
    run = _Run(document)
    setup = _READERS[trainer](run)
    # A file with no batch describes the model alone, so what it omits may be set elsewhere.
    is_partial = not (setup.tokens or "tokens" in run.unsettled) or MORE_FLAGS in run.places
    unsettled = (run.defaulted if is_partial else {}) | run.unsettled
    saver = next((name for name in run.places if _saves(run, name)), None)
    return setup, unsettled | ({"other": saver} if saver else {})


def _saves(run: _Run, name: str) -> bool:
    if not _SAVES.fullmatch(name):
        return False
    value = run.value("other", name)
    if isinstance(value, Mapping):  # A section may be there and idle.
        value = value.get("device", value.get("peft_scheme", True))
    is_one_rank = "parallel" in name and as_number(value) == 1
    return "other" in run.unsettled or not (is_one_rank or str(value).lower() in _OFF)
