"""A command's --help, with its options in sections by purpose."""

import re
from typing import Any

from typer.core import TyperCommand

# Typer would show Python's own names for these.
_PLACEHOLDERS = {"<int>": "N", "<float>": "X", "<path>": "FILE", "<str>": "NAME"}
_NO_BREAK = "\xa0"  # Keeps [default: 4096] on one line.


class GroupedCommand(TyperCommand):
    """Typer obeys `rich_help_panel` only in the help that it draws with Rich, which is slow."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(_usage(each) for each in self.params if _is_argument(each))]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if _is_argument(parameter):
                sections.setdefault("Arguments", []).append(_argument(parameter))
            else:
                title = getattr(parameter, "rich_help_panel", None) or "Options"
                sections.setdefault(title, []).append(_option(parameter, ctx))
        for title in sorted(sections, key=lambda title: title == "Options"):
            with formatter.section(title):
                formatter.write_dl(sections[title], col_max=28)
        formatter.buffer[:] = (text.replace(_NO_BREAK, " ") for text in formatter.buffer)


def _is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")


def _argument(argument: Any) -> tuple[str, str]:
    return argument.metavar or argument.name.upper(), argument.help


def _usage(argument: Any) -> str:
    name = _argument(argument)[0] + "..." * (argument.nargs != 1)
    return name if argument.required else f"[{name}]"


def _option(option: Any, ctx: Any) -> tuple[str, str]:
    flags, text = option.get_help_record(ctx)
    text = re.sub(r"  (\[.*\])$", lambda aside: " " + aside[1].replace(" ", _NO_BREAK), text)
    name, bracket, kind = flags.partition("<")
    return name + _PLACEHOLDERS.get(bracket + kind, kind.removesuffix(">")), text
