from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from glucli.cli.jobs import run_job
from glucli.cli.options import Build, DeviceName, OutputFormat, VerboseBuild

_shape = partial(Option, rich_help_panel="The FFN")
_place = partial(Option, rich_help_panel="Which FFN of SOURCE")
_fresh = partial(Option, rich_help_panel="Fresh weights")
_data = partial(Option, rich_help_panel="Input and output")


def command(
    source: Annotated[
        str | None, Argument(help="A config for fresh weights, or a checkpoint for real ones.")
    ] = None,
    build: Build = False,
    verbose: VerboseBuild = False,
    d: Annotated[int | None, _shape("--d", help="The model width, in place of a SOURCE.")] = None,
    d_ff: Annotated[int | None, _shape(help="By default 8d/3 rounded up, or 4d if plain.")] = None,
    variant: Annotated[str | None, _shape(help="swiglu, geglu, gelu, relu and others.")] = None,
    activation: Annotated[str | None, _shape(help="Any other activation, such as mish.")] = None,
    bias: Annotated[bool, _shape("--bias", help="Give each projection a bias.")] = False,
    stack: Annotated[str | None, _place(help="The model's stack, such as decoder.")] = None,
    layer: Annotated[int | None, _place(help="Counted from 0 within the stack.")] = None,
    expert: Annotated[int | None, _place(help="Counted from 0 within the layer.")] = None,
    role: Annotated[str | None, _place(help="dense, routed or shared.")] = None,
    beta: Annotated[float | None, _fresh(help="Swish's β.")] = None,
    learn_beta: Annotated[bool, _fresh("--learn-beta", help="Make β a parameter.")] = False,
    layers: Annotated[
        int | None, _fresh(help="Scale the down matrix by 1/√(2N), for N layers.")
    ] = None,
    gate_bias: Annotated[float | None, _fresh(help="Start the gate with this bias.")] = None,
    init_scale: Annotated[
        float | None, _fresh(help="Start gate and up this many times as large.")
    ] = None,
    backward: Annotated[bool, Option("--backward", help="Run the backward pass too.")] = False,
    tokens: Annotated[int | None, _data(help="Rows of a random x; 16 by default.")] = None,
    input: Annotated[  # noqa: A002
        Path | None, _data(help="A safetensors or .npy file with x, as tokens × d_model.")
    ] = None,
    expect: Annotated[
        Path | None, _data(help="A file with the y that your own port gave for x.")
    ] = None,
    output: Annotated[Path | None, _data(help="A safetensors file to write y to.")] = None,
    device: DeviceName = "auto",
    dtype: Annotated[str, Option(help="float32, bfloat16, float16 or float64.")] = "float32",
    seed: Annotated[
        int | None, Option(help="For fresh weights and a random x; 0 by default.")
    ] = None,
    output_format: OutputFormat = "text",
) -> None:
    """Run one FFN in PyTorch, and check its predicted cost.

    \b
    Examples:
      glu forward --d 1024 --backward
      glu forward ./model --layer 3 --input x.npy --expect y.npy
    """
    raise Exit(int(run_job("forward", locals()).failed))
