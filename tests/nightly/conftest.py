import pytest

from tests.nightly.support import CliScenario


@pytest.fixture
def nightly(tmp_path, cli):
    return CliScenario(tmp_path, cli)
