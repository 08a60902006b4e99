from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from glucli.cli import options
from glucli.cli.jobs import run_job


def command(
    reference: Annotated[str, Argument(help="The checkpoint or config that is known to be right.")],
    candidate: Annotated[str, Argument(help="The one that was made from it.")],
    run: Annotated[
        bool, Option("--run", help="Run the reference, and measure each FFN's output error.")
    ] = False,
    text: Annotated[
        Path | None, Option(help="The text file for --run. By default a short bundled one.")
    ] = None,
    build: options.Build = False,
    verbose: options.VerboseBuild = False,
    device: options.DeviceName = "auto",
    output_format: options.OutputFormat = "text",
    fail_on: options.FailOnSetting = None,
) -> None:
    """Say whether a conversion, merge or quantization kept the FFN.

    Two checkpoints are compared value by value, across names, layouts and formats. The status
    is 0 only if they are shown to compute the same. Two configs are compared in structure and
    cost.

    Example: glu diff SmolLM2-135M/ smollm2-q4_k_m.gguf
    """
    raise Exit(int(run_job("diff", locals()).failed))
