"""Values that are not one class: lists, placeholders, and mismatched encodings."""

from types import SimpleNamespace

import pytest

from irspark.classification.class_values import normalize_class, validate_class_values
from irspark.errors import ErrorCode
from tests.classification.support import FILE_FORMATS, extract_hints, index_values
from tests.support import local_only, raises_error


def format_table(labels, predictions=None):
    pairs = zip(labels, predictions or labels, strict=True)
    return "id,label,predicted\n" + "".join(
        f'{index},"{label}","{predicted}"\n' for index, (label, predicted) in enumerate(pairs)
    )


def validate_values(labels, predictions):
    """Run `validate_class_values` with no engine."""
    values_by_role = {"label": labels, "predicted": predictions}
    dataset = SimpleNamespace(
        source_name="table",
        roles={role: role for role in values_by_role},
        snapshot=SimpleNamespace(where=None),
    )
    keys = {
        role: {value: normalize_class(value) for value in values}
        for role, values in values_by_role.items()
    }
    validate_class_values(dataset, keys, array_roles=[])


@local_only
@pytest.mark.parametrize("names", [("tax", "law"), ("3", "7"), ("credit card", "log in")])
@pytest.mark.parametrize("separator", ["#", ",", ", ", ";", "|", "/", "+", " & ", "::", " and "])
def test_classes_joined_by_any_separator_raise(names, separator):
    joined = separator.join(names)
    with raises_error(ErrorCode.AMBIGUOUS_CLASSES, values=[joined]):
        validate_values([*names, joined], [*names, joined])


@local_only
@pytest.mark.parametrize(
    ("labels", "predictions", "column", "value"),
    [
        (["tax", "law", "tax law"], None, "label", "tax law"),
        (["tax", "law", "tax_law"], None, "label", "tax_law"),
        (["tax", "tax;law"], None, "label", "tax;law"),
        (["3", "7", "3,7"], None, "label", "3,7"),
        (["3", "3 9 12"], None, "label", "3 9 12"),
        (["tax+law", "art"], ["law+tax", "art"], "label", "tax+law"),
        (["{tax,law}", "{art}"], None, "label", "{tax,law}"),
        (["0", "1", "1"], ["0", "0,1", "1"], "predicted", "0,1"),
    ],
)
def test_list_of_classes_in_a_table_raises(run_on_table, labels, predictions, column, value):
    run_on_table(format_table(labels, predictions)).assert_error(
        ErrorCode.AMBIGUOUS_CLASSES, column=column, values=[value]
    )


@local_only
@pytest.mark.parametrize(
    "labels",
    [
        ["positive", "very positive", "negative", "very negative"],
        ["Sci/Tech", "World", "Home & Garden", "Garden", "Korea, South", "Korea"],
        ["C", "C#", "C++", "F#", "#python"],
        ["1", "1.5", "3", "3.5", "5", "-1"],
        ["en-de", "de-en", "B-PER", "I-PER", "O"],
        ["(0, 10]", "(10, 20]", "0-17", "18-24"],
        ["tiger", "shark", "tiger shark", "sea lion", "polar bear"],
        ["+", "-"],
        ["unknown", "other", "none", "average", "all"],
        ["total", "total", "date", "company"],
    ],
)
@pytest.mark.sampled(5)
def test_ordinary_class_names_are_accepted(run_on_table, labels):
    values = index_values(run_on_table(format_table(labels)).json)
    assert {name for measure, name in values if measure == "support"} == set(labels)


@local_only
@pytest.mark.parametrize(
    "placeholder",
    [
        "#DIV/0!",
        "#NAME?",
        "#SPILL!",
        "#WERT!",
        "#¡REF!",
        "#NV",
        "Err:502",
        "#####",
        "?",
        "-",
        "TBD",
    ],
)
def test_placeholder_label_raises(placeholder):
    with raises_error(ErrorCode.INVALID_VALUE, "table_where", values=[placeholder]):
        validate_values(["oak", placeholder, "elm"], ["oak"])


@pytest.mark.parametrize("file_format", FILE_FORMATS)
def test_suggested_filter_removes_the_placeholders(run_on_table, file_format):
    content = format_table(["oak", "#REF!", "elm", "N/A", "ash"], ["oak"] * 5)
    result = run_on_table(content, "--table-where=id < 4", file_format=file_format)
    (hint,) = extract_hints(result, "--table-where")
    assert (
        index_values(run_on_table(content, *hint, file_format=file_format).json)["accuracy", None]
        == 0.5
    )


@local_only
def test_placeholder_label_raises_in_thresholds(run_on_table):
    run_on_table(
        "id,label,score\n1,1,0.9\n2,#NUM!,0.4\n3,0,0.1\n", command="thresholds"
    ).assert_error(ErrorCode.INVALID_VALUE, values=["#NUM!"])


@local_only
def test_composed_and_decomposed_accents_are_one_class(run_on_table):
    content = format_table(["th\u00e9", "the\u0301", "eau"], ["th\u00e9"] * 3)
    assert index_values(run_on_table(content).json)["tp", "the\u0301"] == 2


@local_only
def test_error_escapes_an_invisible_character(run_on_table):
    result = run_on_table(format_table(["spam", "spam\u200b", "ham"]))
    assert r"'spam\u200b'" in result.err
    assert ["--spellings", "merge"] in extract_hints(result, "--spellings")
    result.assert_error(ErrorCode.AMBIGUOUS_CLASSES, "spellings", values=["spam", "spam\u200b"])


@local_only
@pytest.mark.parametrize("label", ["1", "spam", "true"])
def test_single_label_encoded_unlike_the_predictions_raises(run_on_table, label):
    content = format_table([label] * 2, ["LABEL_1", "LABEL_0"])
    result = run_on_table(content)
    result.assert_error(ErrorCode.AMBIGUOUS_CLASSES, "spellings", labels=[label])
    assert extract_hints(result, "--spellings") == [["--spellings", "keep"]]
    assert "score=" not in result.err
    assert index_values(run_on_table(content, "--spellings=keep").json)["accuracy", None] == 0


@local_only
@pytest.mark.parametrize(("label", "predicted"), [("1", "0"), ("yes", "no"), ("3", "8")])
def test_single_label_may_never_be_predicted(run_on_table, label, predicted):
    assert (
        index_values(run_on_table(format_table([label], [predicted])).json)["accuracy", None] == 0
    )
