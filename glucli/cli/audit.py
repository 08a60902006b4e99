from typing import Annotated, Literal

from typer import Argument, Exit, Option

from glucli.cli import options
from glucli.cli.jobs import run_job
from glucli.cli.output import print_error


def command(
    sources: Annotated[
        list[str],
        Argument(
            metavar="SOURCE",
            help="A config, checkpoint, folder or Hub id; with --build, also model.py:GPT().",
        ),
    ],
    build: options.Build = False,
    verbose: options.Verbose = False,
    layers: Annotated[
        bool, Option("--layers", help="Add a table with a row for each layer.")
    ] = False,
    deep: Annotated[
        bool, Option("--deep", help="Read every FFN value, for NaNs, zeros and dead channels.")
    ] = False,
    device: Annotated[
        str, Option(help="For --deep: auto (the CPU), cpu, cuda, cuda:N or mps.")
    ] = "auto",
    tp: options.Tp = None,
    ep: options.Ep = None,
    quant: options.Quant = None,
    group_size: options.GroupSize = None,
    engine: options.EngineName = None,
    output_format: Annotated[
        Literal["text", "json", "markdown"],
        Option("--format", metavar="NAME", help="text, json or markdown."),
    ] = "text",
    fail_on: options.FailOnSetting = None,
    config: options.SettingsPath = None,
    isolated: options.Isolated = False,
) -> None:
    """Say what FFN a model has, and whether it matches its config.

    Example: glu audit model.safetensors --tp 8 --quant gptq
    """
    result = run_job("audit", locals())
    errors = [model.error for model in result.models if model.error]
    for error in errors:
        print_error(error)
    raise Exit(2 if errors else int(result.failed))
