import os
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Exit, Option

from glucli.cli.jobs import job_arguments
from glucli.cli.options import FAIL_ON_HELP, Build, EngineName, Ep, GroupSize, Quant, Tp, Verbose
from glucli.errors import UsageError, refuse_beside
from glucli.results.common import FailOn

if TYPE_CHECKING:
    from glucli.settings.resolved import Settings

LintFormat = Literal["text", "concise", "json", "github", "sarif", "markdown"]
# The flags that the command deals with itself. Every other one is an argument of the job.
_OWN = {"paths", "no_gitignore", "exit_zero", "show_settings", "show_files", "output"}
_OWN |= {"output_format", "statistics", "quiet", "color"}
_rules = partial(Option, rich_help_panel="Rules", metavar="NAME,…")
_status = partial(Option, rich_help_panel="Exit status")
_settings = partial(Option, rich_help_panel="Settings")
_files = partial(Option, rich_help_panel="Which files")
_output = partial(Option, rich_help_panel="Output")


def command(
    paths: Annotated[
        list[str] | None,
        Argument(
            metavar="PATH",
            help="Files, folders (this one by default), code to --build, or - for stdin.",
        ),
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
    select: Annotated[list[str] | None, _rules(help="Run only these.")] = None,
    extend_select: Annotated[list[str] | None, _rules(help="Run these as well.")] = None,
    ignore: Annotated[list[str] | None, _rules(help="Don't run these.")] = None,
    fail_on: Annotated[FailOn | None, _status(metavar="LEVEL", help=FAIL_ON_HELP)] = None,
    exit_zero: Annotated[bool, _status("--exit-zero", help="Exit with 0 on findings.")] = False,
    allow_empty: Annotated[
        bool, _status("--allow-empty", help="Exit with 0 when there is no model to check.")
    ] = False,
    config: Annotated[
        str | None, _settings(help="Use this settings file for every path.", metavar="FILE")
    ] = None,
    isolated: Annotated[bool, _settings("--isolated", help="Use no settings file.")] = False,
    show_settings: Annotated[
        bool, _settings("--show-settings", help="Print the first path's settings.")
    ] = False,
    no_gitignore: Annotated[
        bool, _files("--no-respect-gitignore", help="Also check the files that git ignores.")
    ] = False,
    force_exclude: Annotated[
        bool, _files("--force-exclude", help="Apply exclusions to named paths too.")
    ] = False,
    stdin_filename: Annotated[
        str | None, _files(help="Treat stdin as the file of this name.", metavar="FILE")
    ] = None,
    show_files: Annotated[
        bool, _files("--show-files", help="List the files that are checked.")
    ] = False,
    output_format: Annotated[
        LintFormat,
        _output(
            "--format",
            metavar="NAME",
            help="text, concise, json, github, sarif or markdown.",
            envvar="GLU_FORMAT",
        ),
    ] = "text",
    output: Annotated[
        str | None, _output("--output", "-o", help="Write to this file.", metavar="FILE")
    ] = None,
    statistics: Annotated[
        bool, _output("--statistics", help="Count the findings of each rule.")
    ] = False,
    quiet: Annotated[bool, _output("--quiet", "-q", help="Print no notes and no summary.")] = False,
    color: Annotated[
        Literal["auto", "always", "never"], _output(metavar="WHEN", help="auto, always or never.")
    ] = "auto",
) -> None:
    """Check model configs for FFN mistakes, in CI or before a commit.

    Example: glu lint configs/ --tp 8 --quant gptq --base origin/main
    """
    given = job_arguments(locals(), but=_OWN)
    named = paths or ["-" if stdin_filename else "."]
    # GLU_FORMAT stands for many runs, as a setting does, so it conflicts with nothing.
    typed = output_format not in ("text", os.environ.get("GLU_FORMAT"))
    report = {"base": base, "statistics": statistics, "output": output}
    if show_settings:
        other = typed and output_format != "json"
        refuse_beside("--show-settings", show_files=show_files, format=other, **report)
    elif show_files:
        refuse_beside("--show-files", format=typed, **report)
    elif statistics and output_format not in ("text", "concise", "json"):
        raise UsageError(f"--statistics has no {output_format} form; use text, concise or json")
    if quiet and not build:
        refuse_beside("--quiet, which hides every note", verbose=verbose)
    from glucli.api.lint import lint
    from glucli.cli import lint_output

    if show_settings:
        lint_output.print_settings(_settings_of(named[0], given), output_format)
        return
    result = lint(*named, respect_gitignore=not no_gitignore, **given)
    if show_files:
        lint_output.print_files(result)
    else:
        view = lint_output.View(output_format, statistics, quiet, verbose, color)
        lint_output.print_result(result, view, output, named)
    raise Exit(2 if result.errors else int(result.failed and not exit_zero and not show_files))


def _settings_of(path: str, given: dict[str, Any]) -> "Settings":
    from glucli.ffn.targets import make_targets
    from glucli.settings.discovery import Discovery
    from glucli.settings.resolved import Flags

    def among(*names: str) -> dict[str, Any]:
        return {name: given[name] for name in names if name in given}

    targets = make_targets(**among("tp", "ep", "quant", "group_size", "engine"))
    flags = Flags(**among("select", "extend_select", "ignore", "fail_on"), targets=targets)
    return Discovery(flags, **among("config", "isolated")).for_path(path)
