from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option

from glucli.cli.jobs import job_arguments
from glucli.cli.options import Build, EngineName, Ep, FailOnSetting, GroupSize, Quant, Tp, Verbose
from glucli.errors import UsageError

LintFormat = Literal["text", "concise", "json", "github", "sarif", "markdown"]
# The flags that the command deals with itself. Every other one is an argument of the job.
_OWN = {"paths", "no_gitignore", "exit_zero", "show_settings", "show_files", "output"}
_OWN |= {"output_format", "statistics", "quiet", "color"}


def _rules(text: str) -> Any:
    return Option(help=text, metavar="RULES")


def command(
    paths: Annotated[
        list[str] | None,
        Argument(help="Files, folders, checkpoints, or code to --build; - is stdin. Default: ."),
    ] = None,
    base: Annotated[
        str | None,
        Option(metavar="GIT_REF", help="Also report what has changed since this revision."),
    ] = None,
    build: Build = False,
    verbose: Verbose = False,
    tp: Tp = None,
    ep: Ep = None,
    quant: Quant = None,
    group_size: GroupSize = None,
    engine: EngineName = None,
    select: Annotated[list[str] | None, _rules("Run only these, separated by commas.")] = None,
    extend_select: Annotated[list[str] | None, _rules("Run these as well.")] = None,
    ignore: Annotated[list[str] | None, _rules("Don't run these.")] = None,
    fail_on: FailOnSetting = None,
    exit_zero: Annotated[bool, Option("--exit-zero", help="Exit with 0 on findings.")] = False,
    allow_empty: Annotated[
        bool, Option("--allow-empty", help="Exit with 0 when there is no model to check.")
    ] = False,
    config: Annotated[
        str | None, Option(help="Use this settings file for all.", metavar="FILE")
    ] = None,
    isolated: Annotated[bool, Option("--isolated", help="Look for no settings file.")] = False,
    show_settings: Annotated[
        bool, Option("--show-settings", help="Print the first path's settings.")
    ] = False,
    no_gitignore: Annotated[
        bool, Option("--no-respect-gitignore", help="Also walk what git ignores.")
    ] = False,
    force_exclude: Annotated[
        bool, Option("--force-exclude", help="Skip named paths that a walk would.")
    ] = False,
    stdin_filename: Annotated[
        str | None, Option(help="The name of what stdin holds.", metavar="FILE")
    ] = None,
    show_files: Annotated[
        bool, Option("--show-files", help="List the files that are checked.")
    ] = False,
    output_format: Annotated[
        LintFormat, Option("--format", help="Output format.", envvar="GLU_FORMAT")
    ] = "text",
    output: Annotated[
        str | None, Option("--output", "-o", help="Write to this file.", metavar="FILE")
    ] = None,
    statistics: Annotated[
        bool, Option("--statistics", help="Count the findings of each rule.")
    ] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="No notes and no summary.")] = False,
    color: Annotated[
        Literal["auto", "always", "never"], Option(help="When to use colour.")
    ] = "auto",
) -> None:
    """Check model configs for FFN mistakes, in CI or before a commit.

    Example: glu lint configs/ --tp 8 --quant gptq --base origin/main
    """
    if statistics and output_format not in ("text", "concise", "json"):
        raise UsageError(f"--statistics has no {output_format} form; use text, concise or json")
    given = job_arguments(locals(), but=_OWN)
    from glucli.api.lint import lint
    from glucli.cli import lint_output

    named = paths or ["-" if stdin_filename else "."]
    if show_settings:
        from glucli.ffn.targets import make_targets
        from glucli.settings.discovery import Discovery
        from glucli.settings.resolved import Flags

        rules = {name: given[name] for name in given.keys() & {"select", "extend_select", "ignore"}}
        targets = make_targets(given.get("tp"), given.get("ep"), quant, group_size, engine)
        flags = Flags(**rules, targets=targets, fail_on=fail_on)
        settings = Discovery(flags, config=config, isolated=isolated).for_path(named[0])
        lint_output.print_settings(settings, output_format)
        return
    result = lint(*named, respect_gitignore=not no_gitignore, **given)
    if show_files:
        lint_output.print_files(result)
    else:
        view = lint_output.View(output_format, statistics, quiet, color)
        lint_output.print_result(result, view, output, named)
    raise Exit(2 if result.errors else int(result.failed and not exit_zero and not show_files))
