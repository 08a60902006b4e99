import signal
import sys
from typing import Annotated

from typer import Argument, Exit, Option

from glucli.cli import options
from glucli.cli.jobs import run_job


def command(
    model: Annotated[str, Argument(help="A folder of unquantized safetensors with its config.")],
    output: Annotated[str, Option("--output", "-o", metavar="FOLDER", help="A new folder.")],
    d_ff: Annotated[int | None, Option(metavar="N", help="The main FFN's new width.")] = None,
    tp: options.Tp = None,
    ep: options.Ep = None,
    quant: options.Quant = None,
    group_size: options.GroupSize = None,
    engine: options.EngineName = None,
    output_format: options.OutputFormat = "text",
) -> None:
    """Widen a model's FFNs with zero channels, to fit a deployment.

    Example: glu pad ./model -o ./padded --tp 8 --quant awq
    """
    # A job that is cancelled must not leave half a model behind.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    raise Exit(int(run_job("pad", locals()).failed))
