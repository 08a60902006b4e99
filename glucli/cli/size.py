from functools import partial
from typing import Annotated

from typer import Argument, Exit, Option

from glucli.cli import options
from glucli.cli.jobs import run_job

_design = partial(Option, rich_help_panel="Design")
_shape = partial(Option, rich_help_panel="The FFN")
_memory = partial(Option, rich_help_panel="Training memory")


def command(
    source: Annotated[
        str | None,
        Argument(metavar="CONFIG", help="Start from this config, checkpoint, folder or Hub id."),
    ] = None,
    total: Annotated[
        str | None, _design(metavar="N", help="Fit CONFIG to this many parameters, such as 1.5B.")
    ] = None,
    active: Annotated[
        str | None, _design(metavar="N", help="Fit a mixture to this many active parameters.")
    ] = None,
    rest: Annotated[
        str | None, _design(metavar="N", help="Parameters outside the FFNs, if CONFIG can't tell.")
    ] = None,
    match: Annotated[
        list[str] | None,
        _design(metavar="NAME,…", help="Variants to compare, at equal parameters: relu2,gelu."),
    ] = None,
    multiple_of: Annotated[int | None, _design(help="Round widths to a multiple of this.")] = None,
    framework: Annotated[
        str | None,
        _design(
            help="Use this trainer's rounding, keys and memory defaults: llama, megatron, olmo, …"
        ),
    ] = None,
    d: Annotated[
        int | None, _shape("--d", "--d-model", help="The model's width, in place of CONFIG.")
    ] = None,
    variant: Annotated[
        str | None, _shape(help="swiglu (default), geglu, reglu, gelu, relu, relu2 and others.")
    ] = None,
    d_ff: Annotated[int | None, _shape(help="Take this width, and don't work one out.")] = None,
    layers: Annotated[int | None, _shape(help="Layers with an FFN.")] = None,
    bias: Annotated[bool, _shape("--bias", help="Give each matrix a bias.")] = False,
    experts: Annotated[int | None, _shape(help="Routed experts in each layer.")] = None,
    top_k: Annotated[int | None, _shape(help="Experts for each token; 2 by default.")] = None,
    shared_experts: Annotated[int | None, _shape(help="Experts that every token runs.")] = None,
    dense_layers: Annotated[int | None, _shape(help="Leading layers with no experts.")] = None,
    dtype: Annotated[
        str | None, _shape(help="The weights' type. By default CONFIG's, or bf16.")
    ] = None,
    tp: options.Tp = None,
    ep: options.Ep = None,
    quant: options.Quant = None,
    group_size: options.GroupSize = None,
    engine: options.EngineName = None,
    gpus: Annotated[int | None, _memory(help="All the devices that train it.")] = None,
    pp: Annotated[int | None, _memory(help="Pipeline stages.")] = None,
    zero: Annotated[
        int | None, _memory(help="Shard the optimizer (1), gradients (2) and weights (3).")
    ] = None,
    optimizer: Annotated[
        str | None, _memory(help="adamw (default), adamw-8bit, muon, adafactor, momentum or sgd.")
    ] = None,
    kernel: Annotated[str | None, _memory(help="eager (default) or fused.")] = None,
    recompute: Annotated[
        bool | None, _memory(help="Save only each FFN's input for the backward pass.")
    ] = None,
    tokens: Annotated[
        int | None, _memory(help="Tokens in each microbatch; CONFIG's or 4096 by default.")
    ] = None,
    device: Annotated[
        str | None,
        _memory(help="Show free memory and the best decoding time on: h100, rtx-4090, …"),
    ] = None,
    bandwidth: Annotated[float | None, _memory(help="Show that time at this many GB/s.")] = None,
    build: options.Build = False,
    verbose: options.VerboseBuild = False,
    isolated: options.Isolated = False,
    output_format: options.OutputFormat = "text",
) -> None:
    """Work out an FFN's sizes and what they cost.

    \b
    Examples:
      glu size --d 5120 --tp 8 --quant gptq
      glu size config.json --total 30B --active 3B --gpus 16 --ep 8 --device h100
    """
    size = run_job("size", locals())
    # --device alone may be asking only for the decoding floor.
    trains = gpus or pp or kernel or recompute is not None
    overflows = trains and (size.memory.room or 0) < 0
    raise Exit(int(bool(size.obstacles or overflows)))
