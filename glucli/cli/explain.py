from typing import Annotated

from typer import Argument

from glucli.cli import options
from glucli.cli.output import print_json, print_screen


def command(
    topic: Annotated[
        str, Argument(help="A variant, width, comparison, activations, rules, or a rule's name.")
    ] = "lineage",
    output_format: options.OutputFormat = "text",
) -> None:
    """Learn about the variants and their curves, or read a rule's page.

    Example: glu explain swiglu
    """
    from glucli.api.explain import explain

    page = explain(topic)
    if output_format == "json":
        print_json(page)
    else:
        from glucli.report.explain import explain_screen

        print_screen(explain_screen(page))
