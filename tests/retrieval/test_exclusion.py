import pytest

import irspark
from irspark.errors import ErrorCode
from tests.support import raises_error

QRELS = {"u1": {"c": 1, "a": 1}, "u2": {"c": 1}}
RUN = {"u1": ["a", "b", "c"], "u2": ["a", "c", "d"]}
EXCLUSIONS = {"u1": {"a", "b"}, "u2": {"a"}}


def test_lists_shortened_below_cutoff_raise(spark):
    details = {"shortened_count": 2, "list_count": 2, "cutoff": 3}
    with raises_error(ErrorCode.SHORTENED_LISTS, "exclude", "list_check", **details):
        irspark.evaluate(QRELS, RUN, ["P@3"], exclude=EXCLUSIONS, spark=spark)
    result = irspark.evaluate(
        QRELS, RUN, ["P@3"], exclude=EXCLUSIONS, list_check=False, spark=spark
    )
    assert result["P@3"] == pytest.approx(1 / 3)


def test_excluded_row_counts_are_reported(spark):
    result = irspark.evaluate(QRELS, RUN, ["P@1", "P@10"], exclude=EXCLUSIONS, spark=spark)
    assert result["P@1"] == 1
    assert result.notices == ["run: --exclude removed 3 rows from the run and 1 from the qrels."]
    assert result.manifest["runs"]["run"]["excluded_rows"] == 3


@pytest.mark.parametrize(
    ("exclusions", "id_type"), [({"1": {"a"}}, "query"), ({"u1": {"A"}}, "document")]
)
def test_unmatched_ids_raise(spark, exclusions, id_type):
    with raises_error(ErrorCode.NO_COMMON_IDS, "exclude", id_type=id_type):
        irspark.evaluate(QRELS, RUN, ["RR"], exclude=exclusions, spark=spark)


def test_run_may_already_omit_excluded_pairs(spark):
    result = irspark.evaluate(QRELS, RUN, ["RR"], exclude={"u1": {"d"}}, spark=spark)
    assert result["RR"] == 0.75


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({}, ErrorCode.INVALID_COLUMN_TYPE),
        ({"exclude_columns": "doc=sku"}, ErrorCode.MISSING_COLUMN),
    ],
)
def test_invalid_column_error_names_exclude_table(spark, options, code):
    exclusions = {"user_id": ["u1"], "item_id": [1.5]}
    with raises_error(code, source="the exclude table") as caught:
        irspark.evaluate(QRELS, RUN, exclude=exclusions, spark=spark, **options)
    assert "qrels" not in str(caught.value)
