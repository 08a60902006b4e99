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

    status = app.main()
    if "torch" in sys.modules:  # The user's code may have run, and left threads or open files.
        gc.freeze()
        sys.exit(status)
    # Taking the interpreter apart, a module at a time, would add 5 ms to a short run.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    main()
