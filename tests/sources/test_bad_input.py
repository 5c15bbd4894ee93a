import gzip
import json

import pandas as pd
import pytest

from irspark.config.options import Settings
from irspark.datasets import read_queries
from irspark.errors import ErrorCode
from irspark.sources.formats.text import json_document, line_reader
from tests.support import (
    build_run_table,
    get_public_data_path,
    group_by_query,
    index_by_measure,
    local_only,
    raises_error,
    read_run,
    write_parquet,
)

VALID_RUN = "q1 Q0 a 1 2.5 t\nq1 Q0 b 2 1.5 t\n"


@pytest.fixture
def evaluate_run(cli, tmp_path):
    def run_command(content, *options, name="run.txt"):
        (tmp_path / "qrels").write_text("q1 0 a 1\n")
        if content is not None:
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        return cli(
            "evaluate",
            "--qrels",
            tmp_path / "qrels",
            "--run",
            tmp_path / name,
            "--format=json",
            *options,
        )

    return run_command


@pytest.mark.core
@pytest.mark.parametrize("number", ["1.1.1", "1d"])
def test_malformed_number_raises_with_its_line(evaluate_run, tmp_path, number):
    line = f"q1 Q0 c 3 {number} t"
    result = evaluate_run(f"{VALID_RUN}{line}\n")
    result.assert_error(
        ErrorCode.INVALID_VALUE, source=str(tmp_path / "run.txt"), line=line, role="score"
    )


@pytest.mark.parametrize(
    ("content", "options", "expected_rr"),
    [
        ("q1 b 1\nq1 a 2\n", [], 0.5),
        ("q1 b 0\nq1 a 1\n", [], 0.5),
        ("q1 b 1\nq1 a 2.5\n", [], 1),
        ("q1 b 1\nq1 a 2\n", ["--run-format=scores"], 1),
        ("q1 b 12\nq1 a 17\n", ["--run-format=ranks"], 0.5),
    ],
)
def test_third_column_is_rank_or_score_by_values_or_format(
    evaluate_run, content, options, expected_rr
):
    assert index_by_measure(evaluate_run(content, *options).json)["RR"] == expected_rr


def test_json_document_over_memory_limit_raises(evaluate_run, monkeypatch):
    monkeypatch.setattr(line_reader, "MEMORY_LIMIT", 100)
    evaluate_run(gzip.compress(b'{"q1": {"a": 1}}' + b" " * 200), name="run.json.gz").assert_error(
        ErrorCode.LIMIT_EXCEEDED, format="a single JSON document"
    )


@pytest.mark.parametrize("is_array", [False, True])
def test_large_json_document_is_parsed_in_chunks(engine, tmp_path, monkeypatch, is_array):
    monkeypatch.setattr(json_document, "CHUNK_LENGTH", 300)
    monkeypatch.setattr(json_document, "MAX_ENTRY_LENGTH", 1200)
    rows = [(f"q{i // 9}", f"d{i}", i / 4) for i in range(120)]
    records = [dict(zip(("qid", "docno", "score"), row, strict=True)) for row in rows]
    content = json.dumps(records if is_array else group_by_query(rows), indent=1)
    (path := tmp_path / "run.json").write_text(content)
    run = read_run(engine, path, Settings())
    assert len(run.fragments) > 3
    assert sorted(map(tuple, run.frame.collect())) == sorted(rows)

    path.write_text(content[:-3])
    with raises_error(ErrorCode.MALFORMED_RECORD, line_number=content[:-3].count("\n") + 1):
        read_run(engine, path, Settings())
    path.write_text(json.dumps({"q": {doc: score for _, doc, score in rows}}))
    with raises_error(ErrorCode.LIMIT_EXCEEDED, line_number=1):
        read_run(engine, path, Settings())


@pytest.mark.parametrize(
    ("prefix", "limit_mib"), [("", 4), (VALID_RUN * 3000, 16)], ids=["first", "late"]
)
def test_line_over_length_limit_raises(evaluate_run, prefix, limit_mib):
    content = gzip.compress(prefix.encode() + b"x" * (line_reader.MAX_LINE_LENGTH + (9 << 20)), 1)
    evaluate_run(content, name="run.gz").assert_error(ErrorCode.LIMIT_EXCEEDED, limit=limit_mib)


@pytest.mark.parametrize(
    ("header", "hint", "expected_rr"),
    [
        ("Query Text,Doc ID,Doc Position", "'query=Query Text,rank=Doc Position'", 0.5),
        ("search_term,sku,reranker_score", "query=search_term,doc=sku,score=reranker_score", 1),
        ("answer,doc_id,score", "query=COLUMN", None),
        ("query_id,doc_id,example_id", "score=COLUMN", None),
        ("query_id,doc_id,distance_score", "score=COLUMN", None),
        ("query_id,doc_id,start_pos", "score=COLUMN", None),
        ("query_id,doc_id,cosine_distance", "score=COLUMN", None),
    ],
)
def test_suggested_columns_option_is_correct_verbatim(evaluate_run, header, hint, expected_rr):
    content = f"{header}\nq1,b,1\nq1,a,2\n"
    result = evaluate_run(content)
    result.assert_error(ErrorCode.MISSING_COLUMN, "run_columns")
    assert f"--run-columns {hint}." in result.err
    if expected_rr:
        assert (
            index_by_measure(evaluate_run(content, "--run-columns", hint.strip("'")).json)["RR"]
            == expected_rr
        )


@pytest.mark.parametrize(
    ("separator", "weights", "expected"),
    [
        (",", ['"1,200.5"', "3"], 1200.5),
        (",", ['"1,200"', "2.5"], 1200),
        (";", ["1.200,5", "3"], 1200.5),
        (";", ["1.200", "2,5"], 1200),
        (";", ["1 200,5", "3"], 1200.5),
        (";", ["1\u00a0200", "3"], 1200),
        (";", ["1'200.5", "3"], 1200.5),
        ("\t", ["1,200,300", "3"], 1200300),
        (",", ["1.200", "3"], 1.2),
        (",", ['"1,200"', "3"], None),
        (";", ["1.200", "3"], None),
        (";", ["1,5", "2.5"], None),
    ],
)
def test_weight_is_parsed_only_if_unambiguous(engine, tmp_path, separator, weights, expected):
    rows = [("query_id", "traffic"), *zip(("q1", "q2"), weights, strict=True)]
    (tmp_path / "q").write_text("".join(separator.join(row) + "\n" for row in rows))
    if expected is None:
        with raises_error(ErrorCode.INVALID_VALUE) as caught:
            read_queries(engine, tmp_path / "q", Settings(weight="traffic"))
        caught.match("thousands")
    else:
        frame = read_queries(engine, tmp_path / "q", Settings(weight="traffic")).frame
        assert frame.where("query_id = 'q1'").collect()[0].weight == expected


@pytest.mark.parametrize(
    ("run", "code", "substring"),
    [
        (
            pd.concat({"q1": pd.DataFrame({"doc_id": ["a"], "score": [1.0]})}),
            ErrorCode.MISSING_COLUMN,
            "'index 1'",
        ),
        ({"q1": pd.Series({1: 2, 2: 0})}, ErrorCode.AMBIGUOUS_FORMAT, "to_dict"),
    ],
)
def test_ambiguous_pandas_objects_raise(engine, run, code, substring):
    with raises_error(code) as caught:
        read_run(engine, run, Settings())
    caught.match(substring)


def test_error_identifies_preference_judgments(cli):
    qrels, run = (
        get_public_data_path("trec_eval/prefs.test"),
        get_public_data_path("trec_eval/prefs.results.test"),
    )
    result = cli("evaluate", "--qrels", qrels, "--run", run)
    result.assert_error(ErrorCode.AMBIGUOUS_FORMAT, field_count=5)
    assert "preference judgments" in result.error.details["hint"]
    assert "swapped" not in result.err


@local_only
def test_non_utf8_id_and_dangling_symlink_raise(evaluate_run, tmp_path):
    write_parquet(tmp_path / "run/a.parquet", build_run_table([("q1", b"\xff\x01", 1.0)]))
    result = evaluate_run(None, name="run")
    result.assert_error(ErrorCode.UNREADABLE_SOURCE)
    assert "a.parquet" in result.err and "UTF8" in result.err

    (tmp_path / "run/b.parquet").symlink_to(tmp_path / "missing")
    result = evaluate_run(None, name="run")
    result.assert_error(ErrorCode.SOURCE_NOT_FOUND)
    assert "b.parquet" in result.err and "link" in result.err
