"""A project may define torch operators on import, and torch refuses the same one twice."""

import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.library import Library

_TORCH = os.path.join(os.path.dirname(torch.__file__), "")


@contextmanager
def forgetting_operators(is_own: Callable[[str], bool]) -> Iterator[None]:
    """Withdraw those that the project's own files define, so that it can be imported again."""
    initialise: Callable[..., None] = Library.__init__
    made: list[Library] = []

    def recorded(library: Library, *args: Any, **kwargs: Any) -> None:
        initialise(library, *args, **kwargs)
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(1)))
        callers = (f for f in files if not f.startswith(_TORCH) and not f.endswith("functools.py"))
        if is_own(next(callers, "")):
            made.append(library)

    try:
        with patch.object(Library, "__init__", recorded):
            yield
    finally:
        for library in reversed(made):
            library._destroy()  # type: ignore[no-untyped-call]
