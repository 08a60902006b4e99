import ast
import re
from collections import defaultdict
from pathlib import Path

import glucli

ROOT = Path(glucli.__file__).parent


def type_names(path):
    for node in ast.parse(path.read_text(encoding="utf-8")).body:
        names = [node.name] if isinstance(node, ast.ClassDef) else []
        names += [getattr(target, "id", "") for target in getattr(node, "targets", ())]
        yield from filter(re.compile(r"[A-Z]\w*[a-z]\w*").fullmatch, names)


def test_no_type_name_means_two_things():
    homes = defaultdict(list)
    for path in ROOT.rglob("*.py"):
        for name in type_names(path):
            homes[name].append(path.relative_to(ROOT))
    shared = {name: paths for name, paths in homes.items() if len(paths) > 1}
    # Each report's names are public, and so can't change.
    assert {n: p for n, p in shared.items() if {q.parts[0] for q in p} != {"results"}} == {}
