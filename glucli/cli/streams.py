"""Standard streams that survive a closed pipe and a locale without our signs."""

import codecs
import io
import os
import sys

_PLAIN = dict(zip("→×≥²…µ⊙·•○█░▁▂▃▄▅▆▇σβΦ√±", ">x>2.u***o#.__..==#sbFV~", strict=True))
_PLAIN |= dict.fromkeys("┌┐└┘├┤┬┴┼", "+") | {"─": "-", "│": "|"}


def _plain_signs(error: UnicodeError) -> tuple[str, int]:
    """Replace each character by one other, so that columns stay aligned."""
    assert isinstance(error, UnicodeEncodeError)
    return "".join(_PLAIN.get(c, "?") for c in error.object[error.start : error.end]), error.end


def prepare_streams() -> None:
    codecs.register_error("glu-plain", _plain_signs)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="glu-plain")


def finish_streams() -> None:
    """Flush now, since at exit a closed pipe would print a complaint."""
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
