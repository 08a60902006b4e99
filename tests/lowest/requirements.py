"""Print the base install's dependencies, each pinned to the lowest version that it allows."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
for requirement in project["dependencies"]:
    name, lowest = requirement.partition(",")[0].split(">=")
    print(f"{name}=={lowest}")
