"""Nested fields and lists of objects give the same result in every format."""

import json
from collections import defaultdict
from datetime import time

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import irspark
from irspark.config.options import Settings
from irspark.errors import ErrorCode
from tests.support import (
    ENGINE,
    get_public_data_path,
    index_by_measure,
    local_only,
    raises_error,
    read_run,
    write_parquet,
)

QRELS = {"q1": {"a": 1}, "q2": {"c": 1}}


def build_event(query, doc, rank, system="new"):
    return {
        "search": {"text": query, "locale": "en", "traffic": 3 if query == "q1" else 1},
        "event": {"object": {"id": doc}, "position": {"ordinal": rank}},
        "meta": {"system": system, "segment": f"of {query}", "cost": 0.5 * rank, "live": True},
    }


EVENTS = [build_event("q1", "b", 1), build_event("q1", "a", 2), build_event("q2", "c", 1)]
LOG = [*EVENTS, build_event("q1", "a", 1, "old")]
COLUMNS = {"query": "search.text", "doc": "event.object.id", "rank": "event.position.ordinal"}
HITS = [
    {"qid": "q1", "results": [{"id": "a", "score": 1.5}, {"id": "b", "score": 2.5}]},
    {"qid": "q2", "results": [{"id": "c", "score": 0.5}]},
    {"qid": "q3", "results": []},
]


def write_text(path, content):
    path.write_text(content)
    return path


def write_json_lines(path, rows):
    return write_text(path, "".join(json.dumps(row) + "\n" for row in rows))


def create_dataframe(path, rows, spark):
    return spark.read.parquet(str(write_parquet(path, pa.Table.from_pylist(rows))))


WRITERS = {
    "jsonl": lambda path, rows, spark: write_json_lines(path, rows),
    "parquet": lambda path, rows, spark: write_parquet(path, pa.Table.from_pylist(rows)),
    "dataframe": create_dataframe,
    "json": lambda path, rows, spark: write_text(path, json.dumps(rows, indent=1)),
    "json columns": lambda path, rows, spark: write_text(path, pd.DataFrame(rows).to_json()),
    "arrow": lambda path, rows, spark: pa.Table.from_pylist(rows),
    "pandas": lambda path, rows, spark: pa.Table.from_pylist(rows).to_pandas(),
    "polars": lambda path, rows, spark: pl.DataFrame(rows),
}


@pytest.fixture(params=list(WRITERS)[: None if ENGINE == "local" else 3])
def write_source(request, tmp_path, spark):
    """The formats after the first three are converted in the driver, whatever the engine."""
    return lambda rows, name="run": WRITERS[request.param](tmp_path / name, rows, spark)


def read_rows(engine, source, **options):
    frame = read_run(engine, source, Settings(**options)).frame
    return sorted(tuple(row) for row in frame.select("query", "doc", "score").collect())


def evaluate_rr(spark, run, qrels=QRELS, **options):
    return irspark.evaluate(qrels, {"run": run}, ["RR"], spark=spark, **options).rows


def test_nested_fields_are_named_combined_and_filtered(engine, write_source):
    rows = read_rows(
        engine,
        write_source(LOG),
        run_columns=COLUMNS | {"query": "search.text+Search.Locale"},
        run_where="META.system = 'new' AND `meta`.cost < 1.5 AND meta.live",
    )
    assert rows == [("q1|en", "a", -2), ("q1|en", "b", -1), ("q2|en", "c", -1)]


def test_a_list_of_objects_is_read_and_filtered_by_element(engine, write_source):
    source = write_source(HITS)
    assert read_rows(engine, source) == [("q1", "a", 1.5), ("q1", "b", 2.5), ("q2", "c", 0.5)]
    where = "results.score > 1 AND results.id != 'b' AND size(results) > 0"
    assert read_rows(engine, source, run_where=where) == [("q1", "a", 1.5)]


def test_a_list_inside_an_object_is_named_by_its_path(engine, write_source):
    hits = [{"_source": {"sku": sku}, "_score": score} for sku, score in ((7, 0.5), (8, 1.5))]
    source = write_source(
        [{"id": query, "hits": {"total": 2, "hits": hits}} for query in ("q1", "q2")]
    )
    columns = {"query": "id", "doc": "hits.hits._source.sku"}
    rows = read_rows(engine, source, run_columns=columns, run_where="id = 'q1'")
    assert rows == [("q1", "7", 0.5), ("q1", "8", 1.5)]


@local_only
@pytest.mark.parametrize("write_source", ["jsonl", "parquet", "dataframe", "json"], indirect=True)
@pytest.mark.sampled(5)
def test_slices_weights_and_splits_take_nested_fields(spark, write_source):
    options = {"by": ["meta.segment"], "weight": "search.traffic", "split_by": "meta.system"}
    result = irspark.evaluate(
        QRELS, {"log": write_source(LOG)}, ["RR"], spark=spark, run_columns=COLUMNS, **options
    )
    values = defaultdict(set)
    for row in result.rows:
        if row["measure"] == "RR":
            values[row["run"]].add(row["value"])
    assert (3 * 0.5 + 1) / 4 in values["new"]
    assert set(values) == {"new", "old"}
    slices = result.slices.where("run = 'new' AND measure = 'RR'").collect()
    assert {(row.slice, row.value) for row in slices} == {("of q1", 0.5), ("of q2", 1.0)}


@local_only
def test_qrels_queries_exclusions_and_classes_take_nested_fields(spark, tmp_path):
    pairs = [{"pair": {"q": query, "d": doc}} for query, doc in (("q1", "a"), ("q2", "c"))]
    queries = [{"topic": {"id": "q1", "n": 3}}, {"topic": {"id": "q2", "n": 1}}]
    options = {
        "run_columns": COLUMNS,
        "qrels_columns": {"query": "pair.q", "doc": "pair.d"},
        "queries": write_json_lines(tmp_path / "queries", queries),
        "queries_columns": {"query": "topic.id"},
        "weight": "topic.n",
    }
    qrels = write_json_lines(tmp_path / "qrels", pairs)
    run = write_json_lines(tmp_path / "run", EVENTS)
    assert 0.625 in [row["value"] for row in evaluate_rr(spark, run, qrels, **options)]
    excluded = {
        "exclude": write_json_lines(tmp_path / "seen", [{"pair": {"q": "q1", "d": "b"}}]),
        "exclude_columns": options["qrels_columns"],
    }
    assert index_by_measure(evaluate_rr(spark, run, run_columns=COLUMNS, **excluded))["RR"] == 1

    outcomes = [{"y": {"true": "x", "out": predicted}} for predicted in "xxxy"]
    result = irspark.classify(
        write_json_lines(tmp_path / "table", outcomes),
        table_columns={"label": "y.true", "predicted": "y.out"},
        spark=spark,
    )
    assert [row["value"] for row in result.rows if row["measure"].lower() == "accuracy"] == [0.75]


def test_a_name_with_a_dot_is_still_a_column(engine, write_source):
    rows = [
        {"qid": "q1", "a.id": "own", "a": {"id": "nested", "x.y": 2.0}, "b.ok": "yes"},
        {"qid": "q2", "a.id": "own", "a": {"id": "nested", "x.y": 1.0}, "b.ok": "no"},
    ]
    where = "a.id = 'nested' AND `a.id` = 'own' AND b.ok = 'yes'"
    columns = {"doc": "a.id", "score": "a.x.y"}
    assert read_rows(engine, write_source(rows), run_columns=columns, run_where=where) == [
        ("q1", "own", 2.0)
    ]


@local_only
@pytest.mark.parametrize("write_source", ["jsonl", "parquet", "json"], indirect=True)
@pytest.mark.parametrize(
    ("rows", "options", "code", "expected_text"),
    [
        (
            EVENTS,
            {"run_columns": COLUMNS | {"doc": "event.object.idd"}},
            ErrorCode.MISSING_COLUMN,
            "event.object.id?",
        ),
        (
            EVENTS,
            {"run_columns": COLUMNS | {"doc": "event.object"}},
            ErrorCode.INVALID_COLUMN_TYPE,
            "doc=event.object.FIELD",
        ),
        (
            EVENTS,
            {"run_columns": COLUMNS, "run_where": "meta.sistem = 'x'"},
            ErrorCode.MISSING_COLUMN,
            "meta.system",
        ),
        (
            EVENTS,
            {"run_columns": COLUMNS, "run_where": "meta.system = 'x'"},
            ErrorCode.NO_MATCHING_ROWS,
            "'new'",
        ),
        (EVENTS, {}, ErrorCode.MISSING_COLUMN, "'event.object.id'"),
        (
            [*EVENTS, EVENTS[0] | {"event": None}],
            {"run_columns": COLUMNS},
            ErrorCode.INVALID_VALUE,
            "null",
        ),
        (
            HITS,
            {"run_columns": {"doc": "results"}},
            ErrorCode.INVALID_COLUMN_TYPE,
            "doc=results.id",
        ),
        (
            HITS,
            {"split_by": "results.id"},
            ErrorCode.INVALID_COLUMN_TYPE,
            "'results.id' is an array",
        ),
        ([{"qid": "q1", "results": [{"id": "a"}, None]}], {}, ErrorCode.INVALID_VALUE, "null"),
        (
            [{"qid": "q1", "results": [{"id": "a", "score": 1}, {"id": "b"}]}],
            {},
            ErrorCode.INVALID_VALUE,
            "'score' is null",
        ),
    ],
)
@pytest.mark.sampled(5)
def test_invalid_nested_input_raises(spark, write_source, rows, options, code, expected_text):
    with raises_error(code) as caught:
        evaluate_rr(spark, write_source(rows), **options)
    assert expected_text in str(caught.value)


@local_only
@pytest.mark.parametrize("write_source", ["jsonl", "parquet", "json"], indirect=True)
@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (EVENTS, {"run_columns": COLUMNS | {"doc": "meta.cost"}}),
        ([{"qid": "q1", "results": [{"id": 7.0}]}], {}),
    ],
)
@pytest.mark.sampled(5)
def test_nested_floating_point_id_raises(spark, write_source, rows, options):
    """The code depends on whether the format has column types, so the text is asserted."""
    with pytest.raises(irspark.InputError, match="floating-point"):
        evaluate_rr(spark, write_source(rows), **options)


def test_json_lines_keep_every_digit_and_character(engine, tmp_path):
    ids = [2**70 + 1, 'say "1.5", {[\\', "é\n", "null", "7.0", ""]
    scores = [0.12345678901234568, 0.12345678901234569, 1e-300, -2, 5e22, 0.1 + 0.2]
    hits = [{"note": {"id": 1.5}, "id": i, "score": s} for i, s in zip(ids, scores, strict=True)]
    source = write_json_lines(tmp_path / "run", [{"qid": "q1", "results": hits}])
    expected = sorted(("q1", str(i), s) for i, s in zip(ids, scores, strict=True))
    assert read_rows(engine, source) == expected


@local_only
def test_a_nested_key_that_first_appears_late_is_found(engine, spark, tmp_path):
    early = [{"qid": f"x{i}", "docs": [{"id": "a"}], "meta": {"a": 1}} for i in range(3000)]
    late = {"qid": "q1", "docs": [{"id": "a", "relevance": 0}], "meta": {"late": "yes"}}
    source = write_json_lines(tmp_path / "table", [*early, late])
    options = {"run_columns": {"score": "none"}, "run_where": "meta.late = 'yes'"}
    assert read_rows(engine, source, **options) == [("q1", "a", -1)]
    with raises_error(ErrorCode.INVALID_VALUE) as caught:
        evaluate_rr(spark, {"q1": {"a": 1.0}}, source)
    assert "'relevance' is null" in str(caught.value)


def test_duplicate_nested_key_raises(spark, tmp_path):
    source = write_text(tmp_path / "run", '{"qid": "q1", "hit": {"id": "a", "id": "b"}, "rank": 1}')
    with raises_error(ErrorCode.MALFORMED_RECORD):
        evaluate_rr(spark, source, run_columns={"doc": "hit.id"})


@pytest.mark.parametrize(
    "sibling", [pa.array([time(1), time(2)]), pa.array([1, 2], "timestamp[ns]")]
)
def test_parquet_maps_and_unsupported_sibling_fields(engine, tmp_path, sibling):
    hit = pa.StructArray.from_arrays([sibling, pa.array(["a", "b"])], ["at", "id"])
    tags = pa.array([[("arm", "x")], [("other", "x")]], pa.map_(pa.string(), pa.string()))
    table = pa.table({"qid": ["q1", "q1"], "hit": hit, "tags": tags, "score": [1.0, 2.0]})
    pq.write_table(table, tmp_path / "run")
    options = {"run_columns": {"doc": "hit.id"}, "run_where": "tags.arm = 'x'"}
    for source in (tmp_path / "run", table):
        assert read_rows(engine, source, **options) == [("q1", "a", 1.0)]


@local_only
def test_unrelated_fields_may_mix_types(engine):
    rows = [{"qid": "q1", "hit": {"id": i, "x": x}, "rank": 1} for i, x in ((7, [1]), ("a", "b"))]
    assert read_rows(engine, rows, run_columns={"doc": "hit.id"}) == [
        ("q1", "7", -1),
        ("q1", "a", -1),
    ]


@local_only
def test_dict_of_object_lists_equals_records(engine):
    by_query = {row["qid"]: row["results"] for row in HITS}
    assert read_rows(engine, by_query) == read_rows(engine, HITS)


@local_only
def test_nested_fields_of_a_delta_table_are_read(engine, tmp_path):
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(tmp_path / "run", pa.Table.from_pylist(LOG))
    rows = read_rows(engine, tmp_path / "run", run_columns=COLUMNS, run_where="meta.system = 'old'")
    assert rows == [("q1", "a", -1)]


def test_opensearch_events_are_read(engine):
    source = get_public_data_path("clicks/ubi_queries_events.ndjson.gz")
    records = map(json.loads, pa.input_stream(source).read().splitlines())
    expected = sorted(
        (row["query_id"], fields["object"]["object_id"], -fields["position"]["ordinal"])
        for row in records
        if row.get("action_name") == "impression" and (fields := row["event_attributes"])
    )
    columns = {
        "query": "query_id",
        "doc": "event_attributes.object.object_id",
        "rank": "event_attributes.position.ordinal",
    }
    rows = read_rows(engine, source, run_columns=columns, run_where="action_name = 'impression'")
    assert rows == expected
