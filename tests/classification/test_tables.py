"""The table formats that users write, and the errors for invalid tables."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import irspark
from irspark.classification import class_inference, class_validation
from irspark.errors import ErrorCode
from tests.classification.support import index_values
from tests.support import local_only, run_documented_commands, write_parquet

LABELS, PREDICTIONS = [1, 1, 1, 0, 0, 0, 0], [1, 1, 0, 1, 1, 0, 0]


class ExpectedError:
    """The arguments of `assert_error`, and any `text` that the code and details do not cover."""

    def __init__(self, code, *options, text="", **details):
        self.code, self.options, self.text, self.details = code, options, text, details


def assert_suggests_classify(result):
    assert result.status == 2 and result.error and "irspark classify" in result.err, result


def format_table(header, labels, predictions, separator=","):
    rows = (
        f"{labels[a]}{separator}{predictions[b]}" for a, b in zip(LABELS, PREDICTIONS, strict=True)
    )
    return "\n".join([header, *rows, ""])


def build_records(labels, predictions):
    pairs = zip(LABELS, PREDICTIONS, strict=True)
    return [{"label": labels[a], "prediction": predictions[b]} for a, b in pairs]


def get_counts(rows, name):
    return [index_values(rows)[count, name] for count in ("tp", "fp", "fn")]


@pytest.fixture
def run_classify(cli, tmp_path):
    def run_command(content, *options):
        if isinstance(content, str):
            (path := tmp_path / "table.txt").write_text(content)
        else:
            path = write_parquet(tmp_path / "table.parquet", pa.table(content))
        return cli("classify", path, "--format=json", *options)

    return run_command


@local_only
@pytest.mark.parametrize(
    ("text", "positive", "options"),
    [
        (format_table("y_true,y_pred", "01", ["0.0", "1.0"]), "1", []),
        (format_table("Mail, March\n\nLabel;Predicted", ["FALSE", "TRUE"], "01", ";"), "TRUE", []),
        (format_table("Actual\tPrediction", ["ham", "spam"], ["Ham ", " SPAM"], "\t"), "spam", []),
        (format_table("label,pred", ["no", "yes"], ["false", "true"]), "yes", ["--positive=YES"]),
        (
            format_table("label,pred", ["ok", "très bad"], ["ｏｋ.", "tre\u0300s_bad"]),
            "très bad",
            [],
        ),
        (format_table("label,pred", ["07", "08"], "78"), "08", ["--positive=8"]),
        (format_table("label;score", "01", ["0,2", "0,9"], ";"), "1", []),
        (format_table("label,prediction", ["-1", "1"], ["0.2", "0.9"]), "1", []),
        (format_table("label,score", "01", ["10", "70"]), "1", ["--threshold=70"]),
        (format_table("ill,test", "NP", "NP"), "P", ["--table-columns=label=ill,predicted=test"]),
        (format_table("label,pred", ["a", "A"], ["a", "A"]), "A", ["--spellings=keep"]),
        (format_table("label,pred", "ab", "ab") + "A,A\n", "b", ["--spellings=merge"]),
        (format_table("label,pred", "01", "01") + ",1\n", "1", ["--table-where=label IS NOT NULL"]),
        ("\n".join(map(json.dumps, build_records([False, True], [0.0, 1.0]))), "true", []),
        ("\n".join(map(json.dumps, build_records([[], ["x"]], [["y"], ["y", "x"]]))), "x", []),
        ("\n".join(map(json.dumps, build_records([[5], [2]], [[5.0], [2.0]]))), "2", []),
        (json.dumps(build_records("ab", "ab")), "b", []),
    ],
)
@pytest.mark.sampled(5)
def test_every_format_gives_the_same_counts(run_classify, text, positive, options):
    assert get_counts(run_classify(text, *options).json, positive) == [2, 2, 1]


@local_only
@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (
            "label,pred\n1,1\n,0\n",
            [],
            ExpectedError(ErrorCode.INVALID_VALUE, line=",0", role="label"),
        ),
        (
            {"label": [1.0, float("nan")], "pred": [1, 0]},
            [],
            ExpectedError(ErrorCode.INVALID_VALUE, role="label"),
        ),
        (
            {"label": ["a", " "], "pred": ["a", "a"]},
            [],
            ExpectedError(ErrorCode.INVALID_VALUE, column="label", text="null, NaN or empty"),
        ),
        (
            {"label": [["a", None]], "pred": [["a"]]},
            [],
            ExpectedError(ErrorCode.INVALID_VALUE, column="label", text="null, NaN or empty"),
        ),
        (
            {"label": [1, 0], "score": [0.1, float("nan")]},
            [],
            ExpectedError(ErrorCode.INVALID_VALUE, "missing_prediction", role="score"),
        ),
        ("label,pred\na,a\nN/A,b\n", [], ExpectedError(ErrorCode.INVALID_VALUE, values=["N/A"])),
        (
            "label,pred\na,a\nb,b\na|b,a\n",
            [],
            ExpectedError(ErrorCode.AMBIGUOUS_CLASSES, values=["a|b"]),
        ),
        (
            "label,pred\n['a'],['a']\n",
            [],
            ExpectedError(ErrorCode.AMBIGUOUS_CLASSES, values=["['a']"]),
        ),
        (
            "label,pred\nSpam,spam\nspam,ham\n",
            [],
            ExpectedError(ErrorCode.AMBIGUOUS_CLASSES, "spellings", values=["Spam", "spam"]),
        ),
        (
            "label,score\nspam.,1\nspam,0\n",
            ["--positive=spam"],
            ExpectedError(ErrorCode.AMBIGUOUS_CLASSES, values=["spam", "spam."]),
        ),
        (
            "label,pred\nspam,1\nham,0\n",
            [],
            ExpectedError(ErrorCode.AMBIGUOUS_CLASSES, labels=["ham", "spam"]),
        ),
        (
            "label,pred\n1,-1\n0,1\n",
            [],
            ExpectedError(ErrorCode.AMBIGUOUS_CLASSES, predictions=["-1", "1"]),
        ),
        (
            "label,score\nspam,0.9\nham,0.1\n",
            [],
            ExpectedError(ErrorCode.MISSING_OPTION, "positive", values=["ham", "spam"]),
        ),
        (
            "label,score\nspam,0.9\nham,0.1\n",
            ["--positive=spm"],
            ExpectedError(ErrorCode.UNKNOWN_CLASS, "positive", suggestion=" Did you mean spam?"),
        ),
        (
            "label,pred,score\n1,1,0.8\n0,0,0.9\n1,1,0.95\n",
            [],
            ExpectedError(ErrorCode.AMBIGUOUS_SCORES, text="score=none"),
        ),
        (
            {"label": [[1, 0], [1, 1]], "pred": [[0, 1], [1, 1]]},
            [],
            ExpectedError(ErrorCode.AMBIGUOUS_CLASSES, length=2),
        ),
        (
            {"label": [["a"]], "pred": [["a"]]},
            ["--positive=a"],
            ExpectedError(ErrorCode.UNUSED_OPTION, "positive"),
        ),
        (
            {"label": [[0, 2, 0]], "pred": [[2, 0, 0]]},
            [],
            ExpectedError(ErrorCode.AMBIGUOUS_CLASSES, text="per position"),
        ),
        (
            "label,pred\n1,1\n0,2\n",
            ["--threshold=1"],
            ExpectedError(
                ErrorCode.MISSING_COLUMN, column="pred", text="--table-columns score=pred"
            ),
        ),
        (
            "label,pred,score\n1,1,0.8\n0,0,0.9\n",
            ["--threshold=0.7"],
            ExpectedError(ErrorCode.AMBIGUOUS_SCORES, text="score=none"),
        ),
        (
            "label,pred,score\na,a,0.4\nb,b,0.9\nc,c,0.35\n",
            ["--positive=a"],
            ExpectedError(ErrorCode.AMBIGUOUS_SCORES, text="score=none"),
        ),
        ("1,0\n0,0\n", [], ExpectedError(ErrorCode.MISSING_COLUMN, text="no header")),
        (
            "ill,test\na,b\n",
            [],
            ExpectedError(
                ErrorCode.MISSING_COLUMN, text="--table-columns label=COLUMN,predicted=COLUMN"
            ),
        ),
        ("label,target,pred\n1,1,1\n", [], ExpectedError(ErrorCode.AMBIGUOUS_COLUMN, role="label")),
        (
            "label,pred\n1,1\n",
            ["--table-columns=label=pred,predicted=pred"],
            ExpectedError(ErrorCode.INVALID_OPTION, "table_columns", values=["pred", "pred"]),
        ),
        (
            "label,pred,w\n1,1,-2\n",
            ["--weight=w"],
            ExpectedError(ErrorCode.INVALID_VALUE, role="weight", column="w"),
        ),
        (
            "label,pred,w\n1,1,0\n",
            ["--weight=w"],
            ExpectedError(ErrorCode.INVALID_VALUE, "weight", column="w"),
        ),
        (
            "label,pred\n1,1\n",
            ["--table-where=label = 5"],
            ExpectedError(ErrorCode.NO_MATCHING_ROWS, filter="label = 5"),
        ),
        (
            {"label": range(10_001), "pred": [0] * 10_001},
            [],
            ExpectedError(ErrorCode.LIMIT_EXCEEDED, limit=10_000),
        ),
        (
            {"label": [0] * 1001, "pred": [0] * 1001, "n": range(1001)},
            ["--by=n"],
            ExpectedError(ErrorCode.LIMIT_EXCEEDED, "by", limit=1000),
        ),
    ],
)
def test_invalid_table_raises(run_classify, content, options, expected):
    result = run_classify(content, *options)
    result.assert_error(expected.code, *expected.options, **expected.details)
    assert expected.text in result.err


def test_null_label_and_class_limit_beyond_the_profiled_rows_raise(run_classify, monkeypatch):
    run_classify({"label": [1, None], "pred": [1, 0]}).assert_error(
        ErrorCode.INVALID_VALUE, role="label"
    )
    monkeypatch.setattr("irspark.classification.predictions.HEAD_ROWS", 1)
    for module in (class_inference, class_validation):
        monkeypatch.setattr(module, "MAX_CLASSES", 3)
    run_classify({"label": [1, 2, 3, 4], "pred": [1, 2, 3, 4]}).assert_error(
        ErrorCode.LIMIT_EXCEEDED, limit=3
    )


@local_only
def test_positive_class_merges_the_other_classes(run_classify):
    rows = run_classify("label,pred\na,a\nb,c\nc,a\na,b\n", "--positive=a").json
    assert (get_counts(rows, "a"), get_counts(rows, "not a")) == ([1, 1, 1], [1, 1, 1])


@local_only
def test_scores_that_are_not_probabilities_have_no_default_threshold(run_classify):
    result = run_classify("label,logit\n1,3\n0,-2\n1,-3\n")
    assert index_values(result.json) == pytest.approx(
        {("support", "1"): 2, ("support", "0"): 1, ("AP", "1"): 5 / 6, ("ROC_AUC", "1"): 0.5}
    )
    assert "needs a --threshold" in result.err


@pytest.mark.parametrize("label", [0, 1])
def test_single_true_class_has_no_roc_auc(run_classify, label):
    values = index_values(run_classify({"label": [label] * 2, "score": [0.9, 0.2]}).json)
    assert (values["AP", "1"], values["ROC_AUC", "1"], values["accuracy", None]) == (
        label,
        None,
        0.5,
    )


@local_only
def test_float32_score_meets_an_equal_threshold(run_classify):
    table = {"label": [True, False], "score": pa.array([0.7, 0.6], pa.float32())}
    assert get_counts(run_classify(table, "--threshold=0.7").json, "true") == [1, 0, 0]


@local_only
def test_files_may_have_different_column_types(cli, tmp_path):
    write_parquet(tmp_path / "a.parquet", pa.table({"label": LABELS[:4], "pred": PREDICTIONS[:4]}))
    write_parquet(tmp_path / "b.parquet", pa.table({"label": ["0"] * 3, "pred": [1.0, 0.0, 0.0]}))
    assert get_counts(cli("classify", tmp_path, "--format=json").json, "1") == [2, 2, 1]


def test_dataframe_with_a_probability_vector_is_accepted(spark):
    rows = [(float(a), float(b), [0.5, 0.5]) for a, b in zip(LABELS, PREDICTIONS, strict=True)]
    frame = spark.createDataFrame(
        rows, "label double, prediction double, probability array<double>"
    )
    assert get_counts(irspark.classify(frame).rows, "1") == [2, 2, 1]


def test_stored_result_is_reported_and_rejected_by_retrieval_commands(cli, tmp_path):
    markup_class, output_directory = "<script>spam", tmp_path / "result"
    table = {
        "id": [1, 2, 3],
        "label": [markup_class, markup_class, "ham"],
        "score": [0.9, 0.3, 0.1],
    }
    path = write_parquet(tmp_path / "mail.parquet", pa.table(table))
    command = ["classify", path, f"--positive={markup_class}", "--output", output_directory]
    rows = cli(*command, "--format=json").json
    assert list(rows[0]) == ["measure", "class", "average", "value", "low", "high"]
    assert (
        pq.read_table(output_directory / "summary").to_pylist()
        == rows
        == irspark.load(output_directory).rows
    )
    matrix_rows = {
        tuple(row.values())
        for row in pq.read_table(output_directory / "confusion_matrix").to_pylist()
    }
    assert matrix_rows == {
        (markup_class, markup_class, 1, 1),
        (markup_class, "ham", 1, 1),
        ("ham", "ham", 1, 1),
    }
    assert pq.read_table(output_directory / "curve_points")["threshold"].to_pylist() == [
        0.9,
        0.3,
        0.1,
    ]

    assert cli("report", output_directory, "--output", tmp_path / "page.html").status == 0
    page = (tmp_path / "page.html").read_text()
    assert (page.count("<svg"), "<script" in page, "&lt;script&gt;spam" in page) == (2, False, True)
    cli(*command).assert_error(ErrorCode.OUTPUT_EXISTS, "overwrite")
    cli("compare", "--baseline", output_directory, "--run", output_directory).assert_error(
        ErrorCode.WRONG_RESULT_TYPE
    )
    evaluate = [
        "evaluate",
        "--qrels",
        path,
        "--run",
        path,
        "--output",
        output_directory,
        "--overwrite",
    ]
    cli(*evaluate).assert_error(ErrorCode.UNSAFE_OUTPUT)


@local_only
@pytest.mark.parametrize("header", ["id,label,prediction", "n,label,predicted"])
def test_evaluate_suggests_classify(cli, tmp_path, monkeypatch, header):
    (tmp_path / "mail.csv").write_text(f"{header}\n1,1,1\n2,0,0\n")
    monkeypatch.chdir(tmp_path)
    assert_suggests_classify(cli("evaluate", "--qrels", "mail.csv", "--run", "./mail.csv"))


@local_only
def test_compare_and_nightly_suggest_classify(cli, tmp_path, monkeypatch):
    for name in ("mail.csv", "other.csv"):
        (tmp_path / name).write_text("id,label,prediction\n1,1,1\n2,0,0\n")
    (tmp_path / "nightly.toml").write_text(
        'store = "store"\nqrels = "mail.csv"\n[runs]\nfilter = "mail.csv"\n'
    )
    monkeypatch.chdir(tmp_path)
    run_arguments = ["--baseline", "other.csv", "--run", "mail.csv"]
    assert_suggests_classify(cli("compare", "--qrels", "mail.csv", *run_arguments))
    assert_suggests_classify(cli("nightly", "--config", "nightly.toml", "--date", "2027-01-02"))


@local_only
def test_documented_commands_print_the_documented_output(cli, tmp_path, monkeypatch):
    comments = run_documented_commands(
        "guides/evaluate-a-classifier.md", cli, tmp_path, monkeypatch
    )
    assert len([comment for comment in comments if comment]) == 6
