"""A pickle as plain data: the calls that it asks for are recorded, and never made.

Python's own unpickler is no safe base even with an allow-list: a few bytes can make it allocate
gigabytes for its memo, or hash nested tuples until the stack overflows.
"""

from collections.abc import Callable
from io import BytesIO
from itertools import islice
from pickletools import genops
from typing import Any
from warnings import catch_warnings

from msgspec import Struct

from glucli.limits import MAX_PICKLE_STEPS


class Name(Struct, frozen=True, eq=False):
    """A class or function, which is not imported."""

    module: str
    name: str


class Call(Struct, eq=False):
    """The object that a call would return, and what the pickle then puts into it."""

    function: object
    arguments: object
    items: dict[str, object] = {}
    state: object = None


class Reference(Struct, frozen=True, eq=False):
    """Something stored outside the pickle, by its persistent id."""

    id: object


class Pickle(Struct, frozen=True):
    value: object
    references: list[Reference]
    keyed_by_objects: list[tuple[Call, object]]
    """The items of any dictionary whose keys are objects. Those dictionaries stay empty."""


def read_pickle(stream: BytesIO, most_steps: int | None = None) -> Pickle:
    """Read one pickle and stop after it. Raise ValueError if it is malformed."""
    machine, most_steps = _Machine(), most_steps or MAX_PICKLE_STEPS
    try:
        # pickletools warns of a bad escape in a text string, whose opcode is then refused anyway.
        with catch_warnings(action="ignore", category=DeprecationWarning):
            for opcode, argument, _ in islice(genops(stream), most_steps):
                if opcode.name == "STOP":
                    return Pickle(machine.stack.pop(), machine.references, machine.keyed_by_objects)
                if opcode.name not in _STEPS:
                    raise ValueError(f"torch.save never writes the opcode {opcode.name}")
                _STEPS[opcode.name](machine, argument)
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError("its opcodes make no sense together") from error
    raise ValueError(f"it takes more than the limit of {most_steps:,} steps")


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, object] = {}
        self.references: list[Reference] = []
        self.keyed_by_objects: list[tuple[Call, object]] = []

    def push(self, value: object) -> None:
        self.stack.append(value)

    def pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def pop_marked(self) -> list[Any]:
        mark = self.marks.pop()
        values = self.stack[mark:]
        del self.stack[mark:]
        return values

    def remember(self, index: int | None) -> None:
        self.memo[len(self.memo) if index is None else index] = self.stack[-1]

    def name(self, module: object, name: object) -> None:
        if not isinstance(module, str) or not isinstance(name, str):
            raise TypeError
        self.push(Name(module, name))

    def refer(self, _: None) -> None:
        self.references.append(Reference(self.stack.pop()))
        self.push(self.references[-1])

    def extend(self, values: list[object]) -> None:
        if not isinstance(self.stack[-1], Call):
            self.stack[-1].extend(values)

    def update(self, pairs: list[object]) -> None:
        target = self.stack[-1]
        items = target.items if isinstance(target, Call) else target
        # Any other key could be made costly to hash, and no tensor is filed under one.
        for key, value in zip(pairs[::2], pairs[1::2], strict=True):
            if isinstance(key, str) or (isinstance(key, int) and key.bit_length() < 64):
                items[str(key)] = value
            elif isinstance(key, Call):
                self.keyed_by_objects.append((key, value))

    def build(self, _: None) -> None:
        state = self.stack.pop()
        if isinstance(self.stack[-1], Call):
            self.stack[-1].state = state


_Step = Callable[[_Machine, Any], object]
_BY_OPCODES: dict[str, _Step] = {
    "PROTO FRAME": lambda machine, _: None,
    "NONE INT LONG LONG1 LONG4 BININT BININT1 BININT2 BINFLOAT": _Machine.push,
    "SHORT_BINSTRING BINSTRING SHORT_BINUNICODE BINUNICODE BINUNICODE8": _Machine.push,
    "SHORT_BINBYTES BINBYTES BINBYTES8 BYTEARRAY8": _Machine.push,
    "NEWTRUE": lambda machine, _: machine.push(True),
    "NEWFALSE": lambda machine, _: machine.push(False),
    "MARK": lambda machine, _: machine.marks.append(len(machine.stack)),
    "POP": lambda machine, _: machine.stack.pop(),
    "POP_MARK": lambda machine, _: machine.pop_marked(),
    "BINPUT LONG_BINPUT MEMOIZE": _Machine.remember,
    "BINGET LONG_BINGET": lambda machine, index: machine.push(machine.memo[index]),
    "EMPTY_TUPLE": lambda machine, _: machine.push(()),
    "TUPLE1": lambda machine, _: machine.push(tuple(machine.pop(1))),
    "TUPLE2": lambda machine, _: machine.push(tuple(machine.pop(2))),
    "TUPLE3": lambda machine, _: machine.push(tuple(machine.pop(3))),
    "TUPLE FROZENSET": lambda machine, _: machine.push(tuple(machine.pop_marked())),
    "EMPTY_LIST EMPTY_SET": lambda machine, _: machine.push([]),
    "APPEND": lambda machine, _: machine.extend(machine.pop(1)),
    "APPENDS ADDITEMS": lambda machine, _: machine.extend(machine.pop_marked()),
    "EMPTY_DICT": lambda machine, _: machine.push({}),
    "SETITEM": lambda machine, _: machine.update(machine.pop(2)),
    "SETITEMS": lambda machine, _: machine.update(machine.pop_marked()),
    "GLOBAL": lambda machine, names: machine.name(*names.split(" ", 1)),
    "STACK_GLOBAL": lambda machine, _: machine.name(*machine.pop(2)),
    "REDUCE NEWOBJ": lambda machine, _: machine.push(Call(*machine.pop(2))),
    "NEWOBJ_EX": lambda machine, _: machine.push(Call(*machine.pop(3)[:2])),
    "BUILD": _Machine.build,
    "BINPERSID": _Machine.refer,
}
_STEPS = {opcode: step for opcodes, step in _BY_OPCODES.items() for opcode in opcodes.split()}
