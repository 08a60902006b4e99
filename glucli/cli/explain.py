from typing import Annotated

from typer import Argument

from glucli.cli import options
from glucli.cli.jobs import run_job


def command(
    topic: Annotated[
        str, Argument(help="A variant, width, comparison, activations, rules, or a rule's name.")
    ] = "lineage",
    output_format: options.OutputFormat = "text",
) -> None:
    """Learn about the variants and their curves, or read a rule's page.

    Example: glu explain swiglu
    """
    run_job("explain", locals())
