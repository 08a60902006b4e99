"""A trivial Typer command that prints a rich table: the least that glu could take."""

import typer
from rich.console import Console
from rich.table import Table


def main(d: int = 4096) -> None:
    table = Table("d_model", "d_ff")
    table.add_row(str(d), str(4 * d))
    Console().print(table)


typer.run(main)
