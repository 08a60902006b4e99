from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from glucli.cli.jobs import run_job
from glucli.cli.options import DeviceName, OutputFormat

_text = partial(Option, rich_help_panel="The text")
_neuron = partial(Option, rich_help_panel="One channel")


def command(
    model: Annotated[str, Argument(help="A transformers model's folder, or a Hub id to download.")],
    text: Annotated[Path | None, _text(help="A text file. By default a short bundled one.")] = None,
    neuron: Annotated[
        str | None, _neuron(metavar="LAYER:CHANNEL", help="Show one channel's key and value.")
    ] = None,
    stack: Annotated[str | None, _neuron(help="The neuron's stack, such as decoder.")] = None,
    expert: Annotated[int | None, _neuron(help="The neuron's expert.")] = None,
    threshold: Annotated[
        float | None,
        Option(help="The most that a dead channel reaches. By default, relative to its layer."),
    ] = None,
    max_tokens: Annotated[int, _text(help="How much of the text to read.")] = 16_384,
    context: Annotated[
        int | None, _text(help="Tokens in a window. By default the model's limit, up to 2048.")
    ] = None,
    device: DeviceName = "auto",
    dtype: Annotated[str, Option(help="float32, bfloat16, float16 or float64.")] = "float32",
    output_format: OutputFormat = "text",
) -> None:
    """Run a real model on a text, and report what its FFNs did.

    For each layer: open gates, dead channels, peaks against float16, and expert load.

    Example: glu probe HuggingFaceTB/SmolLM2-135M-Instruct --text notes.txt
    """
    run_job("probe", locals())
