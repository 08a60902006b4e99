"""The calculator, auditor and CI linter for transformer feed-forward networks.

Each command is a function here, and returns the object that `--format json` prints.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from glucli.errors import GluError

__version__ = "0.3.0"
__all__ = [
    "GluError",
    "audit",
    "bench",
    "diff",
    "explain",
    "forward",
    "lint",
    "pad",
    "probe",
    "size",
]

if TYPE_CHECKING:
    from glucli.api.audit import audit
    from glucli.api.bench import bench
    from glucli.api.diff import diff
    from glucli.api.explain import explain
    from glucli.api.forward import forward
    from glucli.api.lint import lint
    from glucli.api.pad import pad
    from glucli.api.probe import probe
    from glucli.api.size import size
else:

    def __getattr__(name: str) -> object:
        """Load a job on first use, so that no command pays for the others."""
        if name not in __all__:
            raise AttributeError(f"module 'glucli' has no attribute {name!r}")
        from glucli.api.arguments import checked

        job = globals()[name] = checked(getattr(import_module(f"glucli.api.{name}"), name))
        return job
