"""Rules that hold a checkpoint against its config. `checkpoints.verify` does the comparing."""

from glucli.rules.rule import reader_rule


@reader_rule("shape-mismatch", severity="error", needs="a checkpoint")
def shape_mismatch() -> None:
    """An FFN tensor has another shape than the config gives it.

    ## Why it matters
    The checkpoint won't load, or with `ignore_mismatched_sizes` its FFN is replaced by random
    values. The ratio of the two widths often names the cause:

    | The weights are | Likely cause |
    |---|---|
    | a half | the config counts gate and up together, as OLMo does |
    | a third | the config counts all three matrices, as GPT-NeoX does |
    | two thirds | the config has the width before the two-thirds rule |
    | another whole fraction | they are one tensor-parallel slice |
    | transposed | a converter mixed up `[out, in]` and `[in, out]` |
    | empty | DeepSpeed ZeRO-3 saved them without gathering them |

    Biases, routers and the expert axis of stacked tensors are checked too, as are an adapter's
    factors. A GGUF file is held against its own metadata.

    ## How to fix it
    If the weights are whole, correct the config to match them. Otherwise merge or convert
    them again.
    """


@reader_rule("variant-mismatch", severity="error", needs="a checkpoint")
def variant_mismatch() -> None:
    """The config builds another kind of FFN than the checkpoint holds.

    ## Why it matters
    One is gated and the other plain, or one has experts where the other is dense. transformers
    loads such a pair with only a warning, fills the matrices that it misses with random values,
    and the model produces noise.

    ## How to fix it
    Use the config that the weights were trained with. For T5, `wi_0` and `wi_1` need a
    `feed_forward_proj` that starts with `gated-`.
    """


@reader_rule("missing-tensor", severity="error", needs="a checkpoint")
def missing_tensor() -> None:
    """A layer lacks a matrix, a bias, a scale, its router or some of its experts.

    ## Why it matters
    transformers fills what is missing with random values, and other runtimes refuse the file.
    A matrix is missing too if it is stored under a name that the declared class won't load: with
    `_orig_mod.` or `.base_layer` left in, or as `w1` under a Llama config. Packed weights mean
    nothing without their scales, and a router without its selection bias picks other experts.
    A common cause is a save from one rank of an expert-parallel run, which holds only that
    rank's experts. Without a config, tensor-parallel slices that fall short of the model's width
    show that the last is missing. All shards are searched, in every layout that glu reads. A
    whole tower that is absent is a note, and an encoder saved without its decoder is not
    reported.

    ## How to fix it
    Save or convert the model again, unwrapped and with all ranks gathered. If only biases are
    missing and the model never had any, switch them off in the config.
    """


@reader_rule("unexpected-tensor", severity="warning", needs="a checkpoint")
def unexpected_tensor() -> None:
    """The checkpoint has FFN tensors that the config's model won't load.

    ## Why it matters
    They are dropped on loading, so the model that runs is not the one that was trained: biases
    with `mlp_bias` off, experts beyond the count, a shared expert that is not declared.
    Quantization scales, GPTQ's placeholder biases, multi-token-prediction layers and whole
    extra towers don't count.

    ## How to fix it
    Declare them in the config. If they were never trained, remove them from the checkpoint.
    """


@reader_rule("layer-count-mismatch", severity="error", needs="a checkpoint")
def layer_count_mismatch() -> None:
    """The checkpoint's layers are not those that the config declares.

    ## Why it matters
    Absent layers get random weights, and extra ones are dropped. Each stack is counted apart,
    and a GGUF file is held against its own `block_count`. Extra multi-token-prediction layers
    are fine; one that is declared but absent is a note, since it has broken GGUF conversions.

    ## How to fix it
    After pruning or merging, number the layers from 0 and correct the count. Otherwise look
    for the missing shard or pipeline stage.
    """


@reader_rule("quant-config-mismatch", severity="error", needs="a checkpoint")
def quant_config_mismatch() -> None:
    """An FFN matrix or a router is not stored as the quantization config says.

    ## Why it matters
    Loaders build each module from the config, before they see its tensors. A matrix that was left
    in BF16 and is not on the exclusion list is expected to be packed, and one that is packed but
    listed is expected to be plain. Other bits, groups or tiles give other shapes. Loading then
    fails, or runs with scales that were never set.

    ## How to fix it
    Make the exclusion list (`ignore`, `modules_to_not_convert`, `exclude_modules`) name exactly
    the modules that were left unquantized. If the weights were dequantized, remove
    `quantization_config`.
    """


@reader_rule("lora-target-missed", severity="warning", needs="a checkpoint")
def lora_target_missed() -> None:
    """An FFN name in an adapter's `target_modules` matched no module.

    ## Why it matters
    PEFT complains only when no name matches at all. On a model that fuses gate and up, such as
    Phi-3, `gate_proj` and `up_proj` match nothing, and two thirds of the FFN stay frozen
    without a word. A list that serves several families is fine if it reaches the whole FFN.

    ## How to fix it
    Name the base model's own modules, such as `gate_up_proj`, or use `all-linear`. Then train
    again: an adapter can't be extended afterwards.
    """
