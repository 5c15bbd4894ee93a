"""Parsing the nightly config and its dates. These tests need no engine."""

from datetime import date

import pytest

from irspark.errors import ErrorCode
from irspark.nightly.config import NightlyConfig
from irspark.nightly.dates import list_dates, parse_date
from tests.nightly.support import CONFIG, MAX_DROP_CHECK
from tests.support import raises_error


def write_config(directory, checks="", settings=""):
    path = directory / "nightly.toml"
    path.write_text(CONFIG.format(root=directory, checks=checks, settings=settings))
    return path


@pytest.mark.parametrize(
    ("checks", "settings", "code", "options", "details"),
    [
        ("", "measure_ = 1", ErrorCode.UNKNOWN_OPTION, [], {"name": "measure_"}),
        ("", "min_overlap = 50", ErrorCode.INVALID_OPTION, ["min_overlap"], {"value": 50}),
        ("", 'report = "yes"', ErrorCode.INVALID_OPTION, ["report"], {"value": "yes"}),
        ("", "depth = 0", ErrorCode.INVALID_OPTION, ["depth"], {"value": 0}),
        ("", "alpha = 2", ErrorCode.INVALID_OPTION, ["alpha"], {"value": 2}),
        ("depth = 10", "", ErrorCode.INVALID_CONFIG, [], {"hint": "Options go above [runs]."}),
    ],
)
def test_invalid_key_raises_with_the_path(tmp_path, checks, settings, code, options, details):
    path = write_config(tmp_path, checks, settings)
    with raises_error(code, *options, location=str(path), **details):
        NightlyConfig.read(path)


@pytest.mark.parametrize(
    ("keys", "code", "options", "details"),
    [
        (
            "maxdrop = 0.1",
            ErrorCode.UNKNOWN_OPTION,
            [],
            {"suggestion": " Did you mean max_drop or max_repeats?"},
        ),
        ('measure = "RR"', ErrorCode.MISSING_OPTION, [], {}),
        ("min_judged = 90", ErrorCode.INVALID_OPTION, ["min_judged"], {"value": 90}),
        ("max_repeats = 0.5", ErrorCode.INVALID_OPTION, ["max_repeats"], {"value": 0.5}),
        ("min_overlap = 0.9", ErrorCode.INVALID_CONFIG, ["min_overlap"], {}),
        ("floor = 0.5", ErrorCode.MISSING_OPTION, ["floor", "measure"], {}),
        (
            'min_judged = 0\nrun = "staging"',
            ErrorCode.INVALID_OPTION,
            ["run"],
            {"expected": "one of prod"},
        ),
        (
            'min_judged = 0\nrun = ""',
            ErrorCode.INVALID_OPTION,
            ["run"],
            {"expected": "one of prod"},
        ),
    ],
)
def test_invalid_check_raises_with_its_number(tmp_path, keys, code, options, details):
    path = write_config(tmp_path, f"{MAX_DROP_CHECK}\n[[checks]]\n{keys}")
    with raises_error(code, *options, location=f"{path}, check 2", **details):
        NightlyConfig.read(path)


def test_integer_min_overlap_becomes_a_float(tmp_path):
    """The idempotency key contains its JSON form, in which 1 and 1.0 differ."""
    config = NightlyConfig.read(write_config(tmp_path, settings="min_overlap = 1"))
    assert repr(config.min_overlap) == "1.0"


@pytest.mark.parametrize("text", ["2027/1/2", "20270102"])
def test_date_that_starts_with_the_year_is_parsed(text):
    assert parse_date(text) == date(2027, 1, 2)


@pytest.mark.parametrize("text", ["01/02/2027", "2027111"])
def test_ambiguous_date_raises(text):
    with raises_error(ErrorCode.INVALID_OPTION, value=text):
        parse_date(text)


def test_descending_date_range_raises():
    with raises_error(ErrorCode.INVALID_OPTION, start="2027-01-02", end="2027-01-01"):
        list_dates("2027-01-02", "2027-01-01")
