"""Rows that aggregate other rows: totals, and the cells of a table of counts."""

import pytest

from irspark.classification import count_columns, total_rows
from irspark.classification.counts import count_groups
from irspark.config.options import ClassificationSettings
from irspark.errors import ErrorCode
from tests.classification.support import FILE_FORMATS, extract_hints, index_values
from tests.support import local_only

CASES = "case,label,predicted\na,1,1\nb,0,1\nc,1,1\nd,1,0\ne,0,0\n"
COUNT_ROWS = "sick,sick,30\nsick,well,20\nwell,sick,5\nwell,well,145\n"


@pytest.mark.parametrize("file_format", FILE_FORMATS)
def test_suggested_filter_removes_a_total_row(run_on_table, file_format):
    content = f"{CASES}Grand Total,3,3\n"
    result = run_on_table(content, file_format=file_format)
    result.assert_error(ErrorCode.AGGREGATED_ROWS, "table_where", value="Grand Total")
    (hint,) = extract_hints(result, "--table-where")
    assert (
        index_values(run_on_table(content, *hint, file_format=file_format).json)["accuracy", None]
        == 0.6
    )


@local_only
@pytest.mark.parametrize(
    ("rows", "value"),
    [
        ("TOTAL:,3,3", "TOTAL:"),
        ("Sum,3,3", "Sum"),
        ("Average,0.6,0.6", "Average"),
        ("Count,5,5", "Count"),
        ("North total,2,2\nSouth total,1,1", "North total"),
        ("Yhteensä,3,3", "3"),
        (",3,3", "3"),
        (",Total,3", "Total"),
    ],
)
@pytest.mark.sampled(5)
def test_total_row_raises_with_any_caption(run_on_table, rows, value):
    content = f"{CASES}{rows}\n"
    result = run_on_table(content)
    result.assert_error(ErrorCode.AGGREGATED_ROWS, "table_where", value=value)
    if "\n" not in rows:
        (hint,) = extract_hints(result, "--table-where")
        assert index_values(run_on_table(content, *hint).json)["accuracy", None] == 0.6


@local_only
@pytest.mark.parametrize(
    ("content", "options", "command"),
    [
        ("case,label,predicted\na,1,1\nb,0,0\nTotal,1,1\n", [], "classify"),
        ("case,label,predicted\na,oak,oak\nb,elm,oak\nTotal,2,2\n", [], "classify"),
        (f"label,predicted,n\n{COUNT_ROWS}All,All,200\n", ["--weight=n"], "classify"),
        (
            "case,label,score\na,1,0.9\nb,0,0.2\nc,1,0.4\nSum,2,1.5\n",
            ["--positive=1"],
            "thresholds",
        ),
    ],
)
def test_total_row_raises_with_string_classes_weights_or_scores(
    run_on_table, content, options, command
):
    run_on_table(content, *options, command=command).assert_error(
        ErrorCode.AGGREGATED_ROWS, "table_where"
    )


@local_only
def test_large_table_is_reread_only_for_an_aggregate(run_on_table, monkeypatch):
    monkeypatch.setattr(total_rows, "MAX_SEARCHED_ROWS", 1)
    monkeypatch.setattr(count_columns, "MAX_HEAD_ROWS", 1)
    run_on_table(f"{CASES}Total,3,3\n").assert_error(ErrorCode.AGGREGATED_ROWS, value="Total")
    for module in (total_rows, count_columns):
        monkeypatch.setattr(module, "cast_fragment", None)
    assert index_values(run_on_table(f"{CASES}f,2,2\n").json)["tp", "2"] == 1


@local_only
@pytest.mark.parametrize(
    "content",
    [
        "word,label,predicted\ntotal,1,1\nsum,0,0\ncat,1,1\ndog,0,0\nfox,2,2\nelk,2,2\nowl,2,2\n",
        "case,label,predicted\na,1,1\nb,2,2\nc,3,3\n",
        "id,label,predicted,count\n7,1,1,4\n8,1,1,9\n9,0,0,4\n",
        "label,predicted,word_count\n1,1,40\n1,1,12\n0,0,7\n0,0,31\n",
        "n,label,predicted\n1,1,1\n2,1,1\n3,0,0\n",
        "label,predicted,count\n1,1,1\n0,0,1\n",
    ],
)
def test_ordinary_rows_are_accepted(run_on_table, content):
    assert index_values(run_on_table(content).json)["accuracy", None] == 1


@pytest.mark.parametrize("file_format", FILE_FORMATS)
def test_suggested_weight_option_weights_a_table_of_counts(run_on_table, file_format):
    content = f"actual,predicted,count\n{COUNT_ROWS}"
    (hint,) = extract_hints(run_on_table(content, file_format=file_format), "--weight")
    values = index_values(run_on_table(content, *hint, file_format=file_format).json)
    assert values["accuracy", None] == 0.875


@local_only
@pytest.mark.parametrize("column", ["N", "Freq", "count(1)", "num_rows", "size", "patients"])
def test_count_column_raises_with_any_name(run_on_table, column):
    assert extract_hints(run_on_table(f"actual,predicted,{column}\n{COUNT_ROWS}"), "--weight") == [
        ["--weight", column]
    ]


@local_only
@pytest.mark.parametrize("column", ["cnt", "visits"])
def test_count_column_of_a_sliced_table_raises(run_on_table, column):
    rows = "".join(f"{site},{cell}\n" for site in "xy" for cell in COUNT_ROWS.split())
    run_on_table(f"site,actual,predicted,{column}\n{rows}").assert_error(
        ErrorCode.AGGREGATED_ROWS, "weight", column=column
    )


@local_only
def test_consecutive_counts_raise(run_on_table):
    run_on_table("label,pred,count\na,a,1\na,b,2\nb,b,3\n").assert_error(
        ErrorCode.AGGREGATED_ROWS, "weight", column="count"
    )


@local_only
def test_score_histogram_raises(run_on_table):
    content = "label,score,count\n1,0.9,40\n0,0.9,3\n0,0.1,70\n"
    run_on_table(content, command="thresholds").assert_error(
        ErrorCode.AGGREGATED_ROWS, "weight", column="count"
    )


@local_only
def test_count_column_can_be_ignored(engine, tmp_path):
    (path := tmp_path / "table.csv").write_text(f"actual,predicted,Count\n{COUNT_ROWS}")
    with engine.open_scoped_engine() as scoped_engine:
        counts = count_groups(
            scoped_engine, path, ClassificationSettings(table_columns={"count": "none"})
        )
    assert (counts.row_count, counts.warnings) == (4, [])
