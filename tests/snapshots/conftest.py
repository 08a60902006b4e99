import pytest

from tests.snapshots.corpus import write_corpus


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    write_corpus(root := tmp_path_factory.mktemp("corpus"))
    return root
