"""A confidence in the predicted class is never interpreted as a score of the positive class."""

import pytest

from irspark.errors import ErrorCode
from tests.classification.support import FILE_FORMATS, extract_hints, index_values
from tests.support import local_only

ROWS = "1,1,0.98\n0,0,0.97\n0,0,0.71\n1,1,0.66\n1,0,0.55\n"  # label, prediction, confidence
COLUMNS_FLAG = "--table-columns"


@pytest.mark.parametrize("file_format", FILE_FORMATS)
def test_suggested_options_give_the_accuracy_of_a_hugging_face_table(run_on_table, file_format):
    def run_classify(*options):
        return run_on_table(f"true_label,label,score\n{ROWS}", *options, file_format=file_format)

    hint = extract_hints(run_classify(COLUMNS_FLAG, "label=true_label"), COLUMNS_FLAG)[0]
    assert hint[1] == "predicted=label,label=true_label"
    values = index_values(run_classify(*extract_hints(run_classify(*hint), COLUMNS_FLAG)[0]).json)
    assert values["accuracy", None] == 0.8
    assert ("AP", "1") not in values


@local_only
@pytest.mark.parametrize("command", ["classify", "thresholds"])
@pytest.mark.parametrize(
    ("header", "columns", "code"),
    [
        ("true_label,label,score", "label=true_label", ErrorCode.AMBIGUOUS_COLUMN),
        ("true_label,label,score", "label=true_label,score=score", ErrorCode.AMBIGUOUS_COLUMN),
        ("true_label,label,score", "label=true_label,predicted=none", ErrorCode.AMBIGUOUS_SCORES),
        ("true_sentiment,label,score", None, ErrorCode.AMBIGUOUS_COLUMN),
        ("label,model_prediction,score", None, ErrorCode.AMBIGUOUS_COLUMN),
        ("churned,Label,Score", None, ErrorCode.AMBIGUOUS_SCORES),
        ("churned,Label,Score", "label=churned", ErrorCode.AMBIGUOUS_COLUMN),
        ("churned,Label,Score", "label=churned,score=Score", ErrorCode.AMBIGUOUS_COLUMN),
        (
            "target,prediction_label,prediction_score",
            "score=prediction_score",
            ErrorCode.AMBIGUOUS_SCORES,
        ),
    ],
)
def test_confidence_column_raises(run_on_table, command, header, columns, code):
    options = [COLUMNS_FLAG, columns] if columns else []
    result = run_on_table(f"{header}\n{ROWS}", *options, command=command)
    result.assert_error(code, "table_columns")
    assert "confidence" in result.err


@local_only
def test_confidence_column_raises_with_every_role_named(run_on_table):
    columns = "label=churned,predicted=Label,score=Score"
    result = run_on_table(f"churned,Label,Score\n{ROWS}", COLUMNS_FLAG, columns)
    result.assert_error(ErrorCode.AMBIGUOUS_SCORES, "table_columns", column="Score")
    assert "score=none" in extract_hints(result, COLUMNS_FLAG)[0][1]


@local_only
def test_pycaret_predictions_are_read_without_their_confidence(run_on_table):
    values = index_values(run_on_table(f"target,prediction_label,prediction_score\n{ROWS}").json)
    assert (values["accuracy", None], ("AP", "1") in values) == (0.8, False)


@pytest.mark.parametrize("header", ["label,other,score", "label,predicted,score"])
def test_last_suggested_option_accepts_scores_that_are_all_high(run_on_table, header):
    content = f"{header}\n{ROWS}"
    hint = extract_hints(run_on_table(content, command="thresholds"), COLUMNS_FLAG)[-1]
    assert run_on_table(content, *hint, command="thresholds").json[0]["threshold"] == 0.55


@local_only
@pytest.mark.parametrize("options", [[], ["--threshold=0.5"]])
def test_named_score_that_agrees_with_the_predictions_is_accepted(run_on_table, options):
    content = "label,predicted,p\n1,1,0.9\n0,1,0.6\n0,0,0.2\n1,0,0.4\n"
    assert (
        index_values(run_on_table(content, COLUMNS_FLAG, "score=p", *options).json)["ROC_AUC", "1"]
        == 0.75
    )


@local_only
@pytest.mark.parametrize(
    "vector", ['"[0.2,0.8]"', "[0.2 0.8]", "0.2;0.8", '"(2,[1],[1.0])"', '"tensor([0.2, 0.8])"']
)
def test_vector_stored_as_a_string_is_not_a_score(run_on_table, vector):
    result = run_on_table(f"label,probability,prediction\n1,{vector},1\n0,{vector},1\n")
    assert index_values(result.json)["accuracy", None] == 0.5
    assert "'probability' is not a single number per row" in result.err
    result = run_on_table(f"label,probability\n1,{vector}\n")
    result.assert_error(ErrorCode.INVALID_COLUMN_TYPE, column="probability")
    assert "probability[1]" in result.err


@local_only
@pytest.mark.parametrize(
    ("columns", "code"),
    [
        (None, ErrorCode.INVALID_COLUMN_TYPE),
        ("predicted=proba", ErrorCode.AMBIGUOUS_SCORES),
        ("score=proba", ErrorCode.INVALID_COLUMN_TYPE),
    ],
)
def test_array_of_probabilities_raises_with_a_single_hint(cli, tmp_path, columns, code):
    path = tmp_path / "table.jsonl"
    path.write_text('{"label": 1, "proba": [0.2, 0.8]}\n{"label": 0, "proba": [0.7, 0.3]}\n')
    result = cli("classify", path, *([COLUMNS_FLAG, columns] if columns else []))
    result.assert_error(code, column="proba")
    assert "Add a column" in result.err and "proba[1]" in result.err
    assert COLUMNS_FLAG not in result.err
