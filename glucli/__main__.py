"""Where the `glu` process starts and ends."""

import atexit
import gc
import os
import sys


def main() -> None:
    # A run makes few cycles, and searching for them, among the imports and at exit above all, is
    # a quarter of its time.
    gc.set_threshold(500_000)
    from glucli.cli import app

    status = 2
    atexit.register(lambda: _leave(status))  # It runs after all that are registered later.
    status = app.main()
    sys.exit(status)


def _leave(status: int) -> None:
    """Skip taking the interpreter apart, a module at a time, which adds 5 ms to a short run."""
    gc.freeze()
    if "torch" not in sys.modules:  # With it, the user's code may have run and left files open.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


if __name__ == "__main__":
    main()
