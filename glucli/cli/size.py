from typing import Annotated

from typer import Option

from glucli.cli import options
from glucli.cli.jobs import run_job


def command(
    d: Annotated[int, Option("--d", "--d-model", help="The model's width.")],
    variant: Annotated[
        str, Option(help="swiglu, geglu, reglu, glu, bilinear, gelu, relu, relu2, silu and others.")
    ] = "swiglu",
    d_ff: Annotated[int | None, Option(help="Say what this width is, not work one out.")] = None,
    multiple_of: Annotated[int | None, Option(help="Round to this, not to 256.")] = None,
    framework: Annotated[
        str | None,
        Option(help="Round as it does and show its config: llama, megatron, gpt-neox, olmo, …"),
    ] = None,
    layers: Annotated[int, Option(help="Layers with an FFN.")] = 1,
    bias: Annotated[bool, Option("--bias", help="Give each matrix a bias.")] = False,
    experts: Annotated[int | None, Option(help="Routed experts in each layer.")] = None,
    top_k: Annotated[int | None, Option(help="Experts for each token; 2 by default.")] = None,
    dtype: Annotated[str, Option(help="Of the weights: fp32, bf16, fp8, int4, …")] = "bfloat16",
    tokens: Annotated[int, Option(help="In one training step, on one device.")] = 4096,
    optimizer: Annotated[str, Option(help="adamw, momentum or sgd.")] = "adamw",
    device: Annotated[
        str | None, Option(help="Show the decoding floor on h100, rtx-4090, m4-max, …")
    ] = None,
    bandwidth: Annotated[float | None, Option(help="Or at this many GB/s.")] = None,
    tp: options.Tp = None,
    ep: options.Ep = None,
    quant: options.Quant = None,
    group_size: options.GroupSize = None,
    isolated: options.Isolated = False,
    output_format: options.OutputFormat = "text",
) -> None:
    """Work out an FFN's width and what it costs.

    Example: glu size --d 5120 --tp 8 --quant gptq
    """
    run_job("size", locals())
