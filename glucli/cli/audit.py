from typing import Annotated, Literal

from typer import Argument, Exit, Option

from glucli.cli import options
from glucli.cli.output import print_error, print_json, print_screen, progress_bar


def command(
    sources: Annotated[
        list[str],
        Argument(metavar="SOURCE", help="A config, checkpoint, index, folder or Hub id."),
    ],
    layers: Annotated[bool, Option("--layers", help="Add a table with a row a layer.")] = False,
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
        Literal["text", "json", "markdown"], Option("--format", help="Output format.")
    ] = "text",
    fail_on: options.FailOnSetting = None,
    config: options.SettingsPath = None,
    isolated: options.Isolated = False,
) -> None:
    """Say what FFN a model has, and whether it matches its config.

    Example: glu audit model.safetensors --tp 8 --quant gptq
    """
    from glucli.api.audit import audit

    with progress_bar() as progress:
        result = audit(
            *sources,
            layers=layers,
            deep=deep,
            device=device,
            tp=options.ranks("tp", tp),
            ep=options.ranks("ep", ep),
            quant=quant,
            group_size=group_size,
            engine=engine,
            fail_on=fail_on,
            config=config,
            isolated=isolated,
            progress=progress,
        )
    if output_format == "json":
        print_json(result)
    elif output_format == "markdown":
        from glucli.report.audit_markdown import audit_markdown

        print(audit_markdown(result), end="")
    else:
        from glucli.report.audit import audit_screen

        print_screen(audit_screen(result))
    errors = [model.error for model in result.models if model.error]
    for error in errors:
        print_error(error)
    raise Exit(2 if errors else int(result.failed))
