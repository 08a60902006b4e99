"""Options that several commands take, with one meaning and one help text."""

from typing import Annotated, Literal

from typer import Option

from glucli.results.common import FailOn

OutputFormat = Annotated[Literal["text", "json"], Option("--format", help="Output format.")]
FAIL_ON_HELP = "Exit with 1 from this severity up: note, warning (default) or error."
FailOnSetting = Annotated[FailOn | None, Option(metavar="LEVEL", help=FAIL_ON_HELP)]
SettingsPath = Annotated[
    str | None, Option(metavar="FILE", help="Use this settings file, not the nearest one.")
]
Isolated = Annotated[bool, Option("--isolated", help="Use no settings file.")]
DeviceName = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
_TARGETS = "Deployment targets"
Tp = Annotated[
    list[str] | None, Option(rich_help_panel=_TARGETS, metavar="N,…", help="Tensor-parallel ranks.")
]
Ep = Annotated[
    list[str] | None, Option(rich_help_panel=_TARGETS, metavar="N,…", help="Expert-parallel ranks.")
]
Quant = Annotated[
    list[str] | None,
    Option(
        rich_help_panel=_TARGETS,
        metavar="NAME,…",
        help="gptq, awq, fp8-block, q4_k, mxfp4, nvfp4, nf4 and others.",
    ),
]
EngineName = Annotated[
    str | None,
    Option(
        rich_help_panel=_TARGETS,
        metavar="NAME",
        help="Whose rules apply: vllm, sglang, megatron, gpt-neox, …",
    ),
]
GroupSize = Annotated[
    int | None,
    Option(rich_help_panel=_TARGETS, help="Weights per scale, if not the scheme's default."),
]
Build = Annotated[bool, Option("--build", help="Run the model's code, and watch it compute.")]
Verbose = Annotated[
    bool, Option("--verbose", help="Show every note and detail, and what --build prints.")
]
VerboseBuild = Annotated[bool, Option("--verbose", help="Show what the code prints under --build.")]
