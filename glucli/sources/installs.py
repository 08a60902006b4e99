"""Find the modules that `pip install FOLDER` copied out of a project, and that are now in use."""

import json
import sys
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname


def imported_copies() -> Iterator[tuple[str, str, Path]]:
    """Give the folder that each came from, its name in the package, and where it is now."""
    imported = {getattr(each, "__dict__", {}).get("__file__") for each in [*sys.modules.values()]}
    for package in distributions():
        origin = json.loads(package.read_text("direct_url.json") or "{}")  # As PEP 610 has it.
        if "dir_info" in origin and not origin["dir_info"].get("editable"):
            folder = url2pathname(urlsplit(origin["url"]).path)
            for name in package.files or ():
                if str(copy := name.locate()) in imported:
                    yield folder, name.as_posix(), Path(copy)
