"""What the text view shows first, what it leaves out, and how it wraps."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from glucli.report.terminal import Hanging, line
from glucli.wording import change, factor, percent

SAMPLES = Path(__file__).parents[2] / "sample_configs"
NOTE = "note[gated-width-not-reduced]"


@pytest.fixture
def released(tmp_path):
    """Gemma 2 2B, which is gated at 4d on purpose."""
    (path := tmp_path / "config.json").write_text(json.dumps({"model_type": "gemma2"}))
    return path


@pytest.mark.parametrize("command", ["audit", "lint"])
def test_a_note_that_needs_no_change_is_counted_and_not_shown(glu, released, command):
    out = glu(command, released).out
    assert NOTE not in out
    assert "no findings" not in out
    assert "--verbose shows 1 note that needs no change (gated-width-not-reduced)." in out
    assert NOTE in glu(command, released, "--verbose").out
    assert '"actionable": false' in glu(command, released, "--format", "json").out


@pytest.mark.parametrize("command", ["audit", "lint"])
def test_a_note_that_fails_the_run_is_shown(glu, released, command):
    outcome = glu(command, released, "--fail-on", "note")
    assert outcome.status == 1
    assert NOTE in outcome.out


def test_an_audit_gives_its_findings_before_any_table(glu):
    out = glu("audit", SAMPLES / "naive-4d.yaml").out
    assert out.index("warning[") < out.index("FFN parameters") < out.index("Deployment")


def test_evidence_is_shown_for_a_doubtful_reading_or_on_request(glu):
    certain = SAMPLES / "swiglu-llama.json"
    assert "Evidence" not in glu("audit", certain).out
    assert "Evidence" in glu("audit", certain, "--verbose").out
    assert "Evidence" in glu("audit", SAMPLES / "naive-4d.yaml").out


@given(st.lists(st.text("ab×幅", min_size=1, max_size=30), min_size=1), st.integers(12, 80))
def test_a_wrapped_message_keeps_its_indent_and_every_character(words, width):
    drawn = Console(width=width).render_lines(Hanging(line(" ".join(words)), 6), pad=False)
    rows = ["".join(segment.text for segment in row) for row in drawn]
    assert "".join(rows).replace(" ", "") == "".join(words)
    assert all(row.startswith(" " * 6) for row in rows[1:])


@given(st.floats(0, 1e12))
def test_no_share_has_an_exponent_or_five_digits(fraction):
    assert "e" not in percent(fraction).removeprefix("over").removeprefix("under")
    assert change(fraction).endswith("×") or len(change(fraction)) <= len("+1000%")


@pytest.mark.parametrize(("gain", "text"), [(0.4999, "0.5"), (-1, "-1"), (489_000.0, "490,000")])
def test_a_factor_is_written_out(gain, text):
    assert factor(gain) == text


def test_libraries_stay_off_stderr_while_a_model_loads():
    program = """
import logging, warnings
from glucli.runtime.probe.loading import explained
with explained("model", "it failed"):
    logging.getLogger("a_quantizer").warning("noise")
    warnings.warn("noise")
logging.getLogger("the_caller").warning("heard")
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stderr == "heard\n"
