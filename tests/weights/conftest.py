import json

import pytest

from tests.support import weights


@pytest.fixture
def diff(glu, tmp_path):
    """Compare tensors or paths. Return the verdict, and each finding as `rule: message; help`.

    Bare tensors state no activation, so between them the verdict is that on the weights alone.
    Beside a fault, the findings that other weights moved, and the audit's, are left out.
    """

    def call(reference, candidate):
        paths = [
            weights.save(tmp_path / label, side) if isinstance(side, dict) else side
            for label, side in (("reference", reference), ("candidate", candidate))
        ]
        outcome = glu("diff", *paths, "--format", "json")
        report = json.loads(outcome.out, parse_constant=pytest.fail)
        verdict, findings = report["verdict"], report["findings"]
        assert outcome.status == bool(findings) == (verdict not in ("identical", "equal"))
        if isinstance(reference, dict) or isinstance(candidate, dict):
            findings = [f for f in findings if "glu can't tell from" not in f["message"]]
            verdict = verdict if findings else report["weights"]["likeness"]
        if verdict == "broken" and (faults := {f["kind"] for f in report["weights"]["faults"]}):
            findings = [f for f in findings if f["rule"] in faults]
        return verdict, *("{rule}: {message}; {help}".format(**f) for f in findings)

    return call
