"""A command's --help, with its options in sections by purpose."""

from typing import Any

from typer.core import TyperCommand


class GroupedCommand(TyperCommand):
    """Typer obeys `rich_help_panel` only in the help that it draws with Rich, which is slow."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
                title = getattr(parameter, "rich_help_panel", None) or usual
                sections.setdefault(title, []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)
