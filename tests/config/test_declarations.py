"""One declaration gives an option's flag, its validation and its generated files."""

import subprocess
import sys

import numpy as np
import pytest

from irspark import ErrorCode
from irspark.cli.arguments import format_option_flag
from irspark.cli.main import main
from irspark.config.options import ClassificationSettings, Settings
from tests.support import ROOT, raises_error


def test_the_generated_files_are_current():
    command = [sys.executable, ROOT / "scripts/generate-options", "--check"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(
    ("command", "settings_type"), [("evaluate", Settings), ("classify", ClassificationSettings)]
)
def test_every_option_is_a_flag(command, settings_type, capsys):
    assert main([command, "--help"]) == 0
    help_words = capsys.readouterr().out.split()
    for name, option in settings_type.get_declarations().items():
        assert format_option_flag(name, option) in help_words


@pytest.mark.parametrize("name", sorted(set(Settings.list_names()) - {"exclude", "measures", "by"}))
def test_every_option_is_validated(name):
    with raises_error(ErrorCode.INVALID_OPTION, name):
        Settings.from_options({name: ["invalid"]})


@pytest.mark.parametrize("value", [float("nan"), 10**400, True, "1"])
def test_number_option_rejects_what_no_float_represents(value):
    with raises_error(ErrorCode.INVALID_OPTION, "threshold"):
        Settings.from_options({"threshold": value})


def test_number_option_accepts_numpy_numbers():
    assert Settings.from_options({"threshold": np.float32(0.75)}).threshold == 0.75


@pytest.mark.parametrize("condition", ["n > 1 and", "and n > 1", "()", "n > 1 or or n < 0"])
def test_filter_with_a_missing_operand_raises(condition):
    with raises_error(ErrorCode.INVALID_FILTER, "run_where", filter=condition):
        Settings.from_options({"run_where": condition})
