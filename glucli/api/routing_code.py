"""The Python that may set how a router scores its experts, which watching a model doesn't show."""

import ast
from collections import Counter
from contextlib import suppress

from glucli.configs.vocabulary import ROUTING_NAMES
from glucli.wording import bare

_SETTINGS = {name for names in ROUTING_NAMES.values() for name in names}


def routing_code(source: str | bytes) -> Counter[str]:
    """Return what chooses a top k or sets a routing option, without comments or layout."""
    with suppress(SyntaxError, ValueError):
        return Counter(ast.dump(node) for node in ast.walk(ast.parse(source)) if _routes(node))
    return Counter()


def _routes(node: ast.AST) -> bool:
    match node:
        case ast.FunctionDef() if node.name != "generate":  # That one samples tokens.
            return any(isinstance(n, ast.Attribute) and n.attr == "topk" for n in ast.walk(node))
        case ast.keyword(arg=str(name)):
            return bare(name) in _SETTINGS
        case ast.arguments():
            return any(bare(each.arg) in _SETTINGS for each in (*node.args, *node.kwonlyargs))
        case ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
            return bare(ast.unparse(target).rpartition(".")[2]) in _SETTINGS
    return False
