from typing import Annotated

from typer import Option

from glucli.cli import options
from glucli.cli.output import print_json, print_screen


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
        str | None,
        Option(help="Show the decoding floor on h100, rtx-4090, m4-max, …"),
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
    from glucli.api.size import size

    result = size(
        d,
        variant=variant,
        d_ff=d_ff,
        multiple_of=multiple_of,
        framework=framework,
        layers=layers,
        bias=bias,
        experts=experts,
        top_k=top_k,
        dtype=dtype,
        tokens=tokens,
        optimizer=optimizer,
        device=device,
        bandwidth=bandwidth,
        tp=options.ranks("tp", tp),
        ep=options.ranks("ep", ep),
        quant=quant,
        group_size=group_size,
        isolated=isolated,
    )
    if output_format == "json":
        print_json(result)
    else:
        from glucli.report.size import size_screen

        print_screen(size_screen(result))
