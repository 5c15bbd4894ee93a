"""A role is never inferred while an unused column could also fill it."""

import pytest

import irspark
from irspark.datasets.column_mapping import assign_roles
from irspark.errors import ErrorCode
from irspark.sources.read_options import ReadOptions
from tests.support import local_only, raises_error


def assign_header_roles(dataset_role, header, **named_columns):
    return assign_roles("file", header.split(","), ReadOptions(dataset_role, named_columns))


@pytest.mark.parametrize(
    ("dataset_role", "header", "named_columns", "alternative"),
    [
        ("qrels", "id,user_id,movie_id,rating", {}, "movie_id"),
        ("qrels", "query_id,doc_id,score,relevance_score", {}, "relevance_score"),
        ("qrels", "q,doc_id,score,expertGrade", {"query": "q"}, "expertGrade"),
        ("run", "user_id,user_query,sku,score", {"doc": "sku"}, "user_query"),
        ("run", "user_id,item_id,rating,y_pred", {}, "y_pred"),
        ("run", "user_id,item_id,rating,distance", {}, "distance"),
        ("run", "user_id,movie,rating,rec_rank", {"doc": "movie"}, "rec_rank"),
        ("table", "true_label,label,score", {"label": "true_label"}, "label"),
        ("table", "sold,Label,p", {"label": "sold", "score": "p"}, "Label"),
        ("table", "label,gold_topic,score", {}, "gold_topic"),
        ("table", "label,predicted_topic,score", {}, "predicted_topic"),
    ],
)
def test_alternative_column_raises_unless_ignored(dataset_role, header, named_columns, alternative):
    with raises_error(ErrorCode.AMBIGUOUS_COLUMN) as error:
        assign_header_roles(dataset_role, header, **named_columns)
    assert alternative in error.value.details["columns"]
    if alternative.lower() != "label":  # label=none would name the role
        roles = assign_header_roles(
            dataset_role, header, **named_columns, **{alternative.lower(): "none"}
        )
        assert alternative not in roles.values()


@pytest.mark.parametrize(
    ("dataset_role", "header", "expected"),
    [
        ("qrels", "query_id,id,score,rater_id,label_source", {"doc": "id", "grade": "score"}),
        ("qrels", "query_id,doc_id,label,relevance_score", {"grade": "label"}),
        ("run", "query,raw_query,item,category_id,score", {"query": "query", "doc": "item"}),
        ("run", "user_id,item_id,rating,rank", {"score": "rating", "rank": "rank"}),
        ("table", "label,label_text,score,pred_proba,predicted_at", {"score": "score"}),
        ("table", "label,predicted,score,baseline_pred", {"predicted": "predicted"}),
    ],
)
def test_unrelated_columns_are_not_ambiguous(dataset_role, header, expected):
    assert assign_header_roles(dataset_role, header).items() >= expected.items()


@pytest.fixture
def evaluate_qrels(cli, tmp_path):
    def evaluate(qrels, *options):
        (tmp_path / "qrels.csv").write_text(qrels)
        (tmp_path / "run.csv").write_text("query_id,doc_id,score\nq,a,2\nq,b,1\n")
        inputs = ["--qrels", tmp_path / "qrels.csv", "--run", tmp_path / "run.csv"]
        return cli("evaluate", *inputs, "-m", "P@2", "--format=json", *options)

    return evaluate


def get_precision(result):
    return next(row["value"] for row in result.json if row["measure"] == "P@2")


def test_fractions_in_a_score_column_are_grades_only_if_named(evaluate_qrels):
    qrels = "query_id,doc_id,score\nq,a,1.0\nq,b,0.7\n"
    result = evaluate_qrels(qrels)
    result.assert_error(ErrorCode.SUSPICIOUS_GRADES, "qrels_columns", column="score")
    assert "--qrels-columns grade=score" in result.err
    assert get_precision(evaluate_qrels(qrels, "--qrels-columns=grade=score")) == 0.5
    assert get_precision(evaluate_qrels(qrels, "--qrels-columns=grade=none")) == 1


@local_only
@pytest.mark.parametrize(
    ("qrels", "options"),
    [
        ("query_id,doc_id,score\nq,a,1.0\nq,b,0.0\n", []),
        ("query_id,doc_id,relevance\nq,a,1.5\nq,b,0.5\n", []),
        ("query_id,doc_id,score\nq,a,1\nq,a,2\nq,b,0\n", ["--raters=mean"]),
        ("query_id,doc_id,score\nq,a,good\nq,b,fair\n", ["--grades=good=1,fair=0.5"]),
    ],
)
def test_unambiguous_grades_need_no_columns_option(evaluate_qrels, qrels, options):
    assert get_precision(evaluate_qrels(qrels, *options)) == 0.5


def test_rank_column_as_grade_requires_grades_option(spark):
    qrels = {"query_id": ["q", "q"], "doc_id": ["a", "b"], "rank": [1, 2]}
    options = {"qrels_columns": "grade=rank", "spark": spark}
    with raises_error(ErrorCode.SUSPICIOUS_GRADES, "grades", column="rank"):
        irspark.evaluate(qrels, {"q": ["a", "b"]}, ["nDCG"], **options)
    result = irspark.evaluate(qrels, {"q": ["a", "b"]}, ["nDCG"], grades="1=2,2=1", **options)
    assert result["nDCG"] == 1


def test_convert_raises_for_fractional_scores_as_grades(spark, tmp_path):
    qrels = {"query_id": ["q"], "doc_id": ["a"], "score": [0.7]}
    with raises_error(ErrorCode.SUSPICIOUS_GRADES, column="score"):
        irspark.convert(tmp_path / "a", qrels=qrels, spark=spark)
    assert irspark.convert(tmp_path / "b", qrels=qrels, qrels_columns="grade=score", spark=spark)
