"""Work out sums of whole numbers and of lists, such as 4*1024 or [0]+[1]*26, running nothing."""

import ast
import operator
from collections.abc import Callable, Mapping

from glucli.limits import MAX_LAYERS

Calculated = int | list[int]

_LONGEST_TEXT = 4 * MAX_LAYERS
_LARGEST = 2**63

# Division truncates towards zero, as a shell's does.
_OPERATORS: Mapping[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: abs(a) // abs(b) * (1 if a * b >= 0 else -1),
    ast.Mod: lambda a, b: abs(a) % abs(b) * (1 if a >= 0 else -1),
}


def calculate(text: str) -> Calculated | None:
    """Return the value, or None for any other kind of expression and for an absurd size."""
    if len(text) > _LONGEST_TEXT or text.strip("0123456789+-*/%()[], \t\n"):
        return None
    try:
        return _value(ast.parse(" ".join(text.split()), mode="eval").body)
    except (SyntaxError, ValueError, ZeroDivisionError, RecursionError, MemoryError):
        return None


def _value(node: ast.expr) -> Calculated:
    match node:
        case ast.Constant(int(number)) if number < _LARGEST:
            return number
        case ast.UnaryOp(ast.USub(), operand):
            return -_number(operand)
        case ast.List(items):
            return [_number(item) for item in items]
        case ast.BinOp(left, sign, right):
            return _combined(_value(left), type(sign), _value(right))
    raise ValueError(node)


def _number(node: ast.expr) -> int:
    if isinstance(value := _value(node), list):
        raise ValueError(node)
    return value


def _combined(left: Calculated, sign: type, right: Calculated) -> Calculated:
    match left, right:
        case int(a), int(b) if sign in _OPERATORS and abs(a * b) < _LARGEST:
            return _OPERATORS[sign](a, b)
        case list(first), list(second) if sign is ast.Add and len(first + second) <= MAX_LAYERS:
            return first + second
        case (list(items), int(times)) | (int(times), list(items)):
            if sign is ast.Mult and len(items) * times <= MAX_LAYERS:
                return items * max(times, 0)
    raise ValueError(sign)
