"""The shared cases: small inputs, mostly from faults reported against other evaluators."""

import json

import pytest

from tests.support import ENGINE, SHARED, skip_or_fail, write_input_pair


def parametrize_cases(file_name, is_selected=lambda case: True):
    """Run a test once for each case in the shared file, or once with None if it is missing."""
    path = SHARED / file_name
    cases = filter(is_selected, json.loads(path.read_text())) if path.exists() else [None]
    parameters = [pytest.param(case, id=case["name"] if case else "missing") for case in cases]
    return pytest.mark.parametrize("case", parameters, indirect=True)


@pytest.fixture
def case(request, tmp_path, monkeypatch):
    """The case, with its files in the working directory."""
    if request.param is None:
        skip_or_fail(f"the shared cases are not in {SHARED}")
    monkeypatch.chdir(tmp_path)
    for name, content in request.param.get("files", {}).items():
        (tmp_path / name).write_text(content)
    return request.param


def index_values(rows):
    """Key each value by `measure/class` and `measure/average`, or by the bare measure."""
    values = {}
    for row in rows:
        qualifier = row.get("class") or row["average"]
        values[f"{row['measure']}/{qualifier}"] = row["value"]
        if qualifier in (None, "macro"):
            values[row["measure"]] = row["value"]
    return values


def assert_expected_outcome(case, outcome, ignore_case=False, tolerance=None):
    """A case with both values and error words may give either."""
    error_words = case.get("refusal") or case.get("refuse")
    if "expect" not in case or (outcome.status and error_words):
        outcome.assert_message_contains()
        normalize = str.lower if ignore_case else str
        assert [word for word in error_words if normalize(word) not in normalize(outcome.err)] == []
    else:
        values = index_values(outcome.json)
        actual = {key: values[key] for key in case["expect"]}
        assert actual == pytest.approx(case["expect"], abs=tolerance)


def evaluate_case(cli, case, qrels, run):
    measures = [f"--measure={key.partition('/')[0]}" for key in case.get("expect", ())]
    inputs = ["--qrels", qrels, "--run", run]
    return cli("evaluate", *inputs, "--format=json", *measures, *case["options"])


@pytest.mark.core
@parametrize_cases("cases.json")
@pytest.mark.sampled(1 if ENGINE == "local" else 6)
def test_case(case, cli, tmp_path):
    paths = write_input_pair(tmp_path, case["qrels"], case["run"])
    assert_expected_outcome(case, evaluate_case(cli, case, *paths), tolerance=1e-6)


@parametrize_cases("file_cases.json", lambda case: case["issue"] in (8, 11))
def test_file_case(case, cli):
    assert_expected_outcome(case, evaluate_case(cli, case, "qrels", "run"))


@parametrize_cases("command_cases.json")
def test_command_case(case, cli):
    assert_expected_outcome(case, cli(*case["args"]), ignore_case=True)
