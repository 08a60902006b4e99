import json

import pytest

from tests.support import weights


@pytest.fixture
def diff(glu, tmp_path):
    """Compare tensors or paths. Return the verdict, and each finding as `rule: message; help`."""

    def call(reference, candidate):
        paths = [
            weights.save(tmp_path / label, side) if isinstance(side, dict) else side
            for label, side in (("reference", reference), ("candidate", candidate))
        ]
        outcome = glu("diff", *paths, "--format", "json")
        report = json.loads(outcome.out, parse_constant=pytest.fail)
        assert outcome.status == bool(report["findings"])
        return report["verdict"], *(
            "{rule}: {message}; {help}".format(**f) for f in report["findings"]
        )

    return call
