"""Time glu beside its peers, and print the tables of docs/performance.md."""

import argparse
import compileall
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import features, formats, headers, weights
from benchmarks.timing import TREE

SECTIONS = {
    "startup": headers.startup,
    "commands": headers.commands,
    "api": headers.api,
    "features": features.features,
    "values": weights.values,
    "formats": formats.formats,
    "scaling": headers.scaling,
}

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
parser.add_argument("--earlier", type=Path, help="another checkout, to time beside this in startup")
given = parser.parse_args()
if unknown := set(given.sections) - set(SECTIONS):
    parser.error(f"no section is called {min(unknown)}")
SECTIONS["startup"] = partial(headers.startup, earlier=given.earlier)

for tree in filter(None, (TREE, given.earlier)):
    compileall.compile_dir(tree / "glucli", quiet=1)
for name in given.sections or SECTIONS:
    with tempfile.TemporaryDirectory() as scratch:
        for number, row in enumerate(SECTIONS[name](Path(scratch))):
            rule = "" if number else f"\n{'|---' * len(row)}|"
            print(f"| {' | '.join(row)} |{rule}", flush=True)
    print()
