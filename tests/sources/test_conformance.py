"""The same files give the same metrics or error on every engine, storage and input size."""

import bz2
import gzip
import io
import json
import random
from dataclasses import dataclass, field
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import irspark
from irspark.errors import ErrorCode
from irspark.sources.formats.parquet import can_verify_checksums
from tests.backends import parametrize_backends
from tests.sources.forms import DOCS, WRITERS_BY_FORMAT, compress_hadoop_blocks
from tests.support import (
    build_run_table,
    generate_evaluation,
    group_by_query,
    index_by_measure,
    raises_error,
    rank_documents,
)

QRELS = "q1 0 a 1\nq1 0 b 0\nq2 0 c 1\n"
ROWS = [("q1", "b", 2.5), ("q1", "a", 1.5), ("q2", "c", 0.5)]
EXPECTED_METRICS = {"RR": 0.75, "tp/sum": 2, "fp/sum": 1}
TREC = "q1 Q0 b 1 2.5 t\nq1 Q0 a 2 1.5 t\nq2 Q0 c 1 0.5 t\n"
CSV = "query_id,doc_id,score\nq1,b,2.5\nq1,a,1.5\nq2,c,0.5\n"
JSONL = '{"query_id": "q1", "doc_id": 7, "score": 2.5}\n'
EXTRA_ROWS = [(f"x{i // 9}", f"d{random.Random(i).getrandbits(64)}", i / 8) for i in range(3000)]
LONG_TREC = TREC + "".join(f"{query} Q0 {doc} 0 {score} t\n" for query, doc, score in EXTRA_ROWS)


def build_parquet(rows=None, options=None, **columns):
    sink = io.BytesIO()
    pq.write_table(
        pa.table(columns) if rows is None else build_run_table(rows), sink, **(options or {})
    )
    return sink.getvalue()


def build_parquet_with_scores(scores, data_type):
    return build_parquet(
        query_id=["q1", "q1", "q2"], doc_id=["b", "a", "c"], score=pa.array(scores).cast(data_type)
    )


def build_parquet_with_flipped_bit():
    """Return a file with one flipped bit in a score, which only the page checksum detects."""
    write_options = {"write_page_checksum": True, "compression": "none", "use_dictionary": False}
    content = bytearray(build_parquet(ROWS, {**write_options, "write_statistics": False}))
    content[content.index(pa.array([1.5]).buffers()[1].to_pybytes()) + 7] ^= 0x40
    return bytes(content)


class ExpectedError:
    """An InputError's code, options and details.

    `substrings` must be in its message. They are for values that are only part of a detail, such
    as a file name within a path that depends on the backend.
    """

    def __init__(self, code, *options, substrings=(), **details):
        self.code, self.options, self.substrings, self.details = code, options, substrings, details


@dataclass
class Case:
    run: object  # one file's content, or the contents of several by path
    expected: dict | ExpectedError = field(default_factory=lambda: EXPECTED_METRICS)
    run_path: str = "run"
    qrels: str = QRELS
    options: dict = field(default_factory=dict)
    expected_on_hadoop: ExpectedError | None = None  # overrides `expected`


ALL_ROWS, FIRST_ROW, OTHER_ROWS = (
    build_parquet(ROWS),
    build_parquet(ROWS[:1]),
    build_parquet(ROWS[1:]),
)
STALE_ROW = build_parquet([("q1", "stale", 9.0)])
UNFINISHED_WRITE = ExpectedError(ErrorCode.INCOMPLETE_SOURCE, substrings=["_temporary"])
INEXACT_SCORE = ExpectedError(ErrorCode.INVALID_VALUE, substrings=["2^53"])
LIST_AS_ID = ExpectedError(ErrorCode.INVALID_VALUE, substrings=["a list"])
FLOAT_ID = ExpectedError(ErrorCode.INVALID_VALUE, substrings=["floating-point"])
CASES = {
    # File listing
    "missing source": Case({}, ExpectedError(ErrorCode.SOURCE_NOT_FOUND, substrings=["run"])),
    "_temporary inside": Case(
        {"run/a.parquet": FIRST_ROW, "run/_temporary/0/t/b": OTHER_ROWS}, UNFINISHED_WRITE
    ),
    "_temporary below": Case(
        {"run/d=1/a.parquet": FIRST_ROW, "run/d=2/_temporary/0/_temporary/t/b": OTHER_ROWS},
        UNFINISHED_WRITE,
    ),
    "_temporary above": Case(
        {"run/d=1/a.parquet": FIRST_ROW, "run/_temporary/0/t/d=1/b": OTHER_ROWS},
        UNFINISHED_WRITE,
        "run/d=1",
    ),
    "_temporary matched by a glob": Case(
        {"run/a.parquet": FIRST_ROW, "run/_temporary/0/t/b": OTHER_ROWS},
        UNFINISHED_WRITE,
        "r*n/*.parquet",
    ),
    "_temporary under a name with glob characters": Case(
        {"r [1],{x}/a.parquet": FIRST_ROW, "r [1],{x}/_temporary/0/b": OTHER_ROWS},
        UNFINISHED_WRITE,
        "r [1],{x}",
    ),
    "_temporary beside an earlier _SUCCESS": Case(
        {
            "run/a.parquet": FIRST_ROW,
            "run/_SUCCESS": "",
            "run/_temporary/0/_temporary/t/b": OTHER_ROWS,
        },
        UNFINISHED_WRITE,
    ),
    "inside _temporary": Case(
        {"_temporary/0/a.parquet": FIRST_ROW}, UNFINISHED_WRITE, "_temporary/0"
    ),
    "another table's _temporary": Case({"run/a.parquet": ALL_ROWS, "_temporary/0/b": OTHER_ROWS}),
    "a file being copied": Case(
        {"run/a.csv": CSV, "run/b.csv._COPYING_": CSV},
        ExpectedError(ErrorCode.INCOMPLETE_SOURCE, substrings=["_COPYING_"]),
    ),
    "a file being copied, matched by a glob": Case(
        {"run/a.parquet": FIRST_ROW, "run/b.parquet._COPYING_": OTHER_ROWS},
        ExpectedError(ErrorCode.INCOMPLETE_SOURCE, substrings=["_COPYING_"]),
        "run/*.parquet",
    ),
    "an empty Parquet file": Case(
        {"run/a.parquet": FIRST_ROW, "run/b.parquet": b""},
        ExpectedError(ErrorCode.UNREADABLE_SOURCE, substrings=["b.parquet"]),
    ),
    "empty text files": Case({"run/a": b"", "run/b": TREC, "run/c.gz": gzip.compress(b"")}),
    "a text file among Parquet files": Case(
        {"run/a.parquet": ALL_ROWS, "run/b.csv": CSV},
        ExpectedError(ErrorCode.INCONSISTENT_SOURCE, substrings=["b.csv"]),
    ),
    "a hidden directory matched by a glob": Case(
        {"run/d/a.parquet": ALL_ROWS, "run/_old/a.parquet": STALE_ROW}, run_path="run/*"
    ),
    "a negated glob": Case(
        {"p1.parquet": ALL_ROWS, "p2.parquet": STALE_ROW}, run_path="p[^2].parquet"
    ),
    "a glob with braces": Case(
        {"p1": FIRST_ROW, "d/p2": OTHER_ROWS, "p3": STALE_ROW}, run_path="{p1,d/p{2,4}}"
    ),
    "ambiguous **": Case(
        {"run/d/a.parquet": FIRST_ROW, "run/d/e/b.parquet": OTHER_ROWS},
        ExpectedError(ErrorCode.INVALID_PATH, substrings=["**"]),
        "run/**/*.parquet",
    ),
    "unambiguous **": Case({"run/d/a.parquet": ALL_ROWS}, run_path="run/**/*.parquet"),
    "a colon in a name": Case(
        {"run 02:30.txt": TREC},
        run_path="run 02:30.txt",
        expected_on_hadoop=ExpectedError(ErrorCode.INVALID_PATH, substrings=["colon"]),
    ),
    "a Hudi table": Case(
        {"run/a.parquet": ALL_ROWS, "run/.hoodie/hoodie.properties": "x"},
        ExpectedError(ErrorCode.INVALID_PATH, substrings=["Hudi"]),
    ),
    "a glob into a Delta table": Case(
        {"run/d=1/a.parquet": ALL_ROWS, "run/_delta_log/0.json": "{}"},
        ExpectedError(ErrorCode.INVALID_PATH, substrings=["Delta"]),
        "run/d=*",
    ),
    "one data file of a Delta table": Case(
        {"run/a.parquet": ALL_ROWS, "run/_delta_log/0.json": "{}"},
        ExpectedError(ErrorCode.INVALID_PATH, substrings=["Delta"]),
        "run/a.parquet",
    ),
    "a Delta table below": Case(
        {"run/t/a.parquet": ALL_ROWS, "run/t/_delta_log/0.json": "{}"},
        ExpectedError(ErrorCode.INVALID_PATH, substrings=["Delta"]),
    ),
    "a glob into an Iceberg table": Case(
        {"run/data/a.parquet": ALL_ROWS, "run/metadata/v1.metadata.json": "{}"},
        ExpectedError(ErrorCode.INVALID_PATH, substrings=["Iceberg"]),
        "*/data/*.parquet",
    ),
    # Parquet
    # PyArrow 14 can neither verify nor write checksums.
    **(
        {
            "a flipped bit": Case(
                build_parquet_with_flipped_bit(),
                ExpectedError(ErrorCode.UNREADABLE_SOURCE, substrings=["run"]),
            )
        }
        if can_verify_checksums()
        else {}
    ),
    "truncated Parquet": Case(
        {"run.parquet": ALL_ROWS[:-20]},
        ExpectedError(ErrorCode.UNREADABLE_SOURCE, substrings=["run.parquet"]),
        "run.parquet",
    ),
    "a file without scores": Case(
        {
            "run/a.parquet": build_parquet(query_id=["q1"], doc_id=["b"]),
            "run/b.parquet": OTHER_ROWS,
        },
        ExpectedError(ErrorCode.INCONSISTENT_SOURCE, substrings=["b.parquet"]),
    ),
    "a stored column overrides a partition column": Case(
        {
            "run/rank=0/a.parquet": build_parquet(
                qid=["q1", "q1", "q2"], docno=["a", "b", "c"], rank=[2, 1, 1]
            )
        }
    ),
    "an id in a partition directory's name": Case(
        {
            "run/query_id=caf%C3%A9 a+b%2F/a.parquet": build_parquet(
                doc_id=["b", "a"], score=[2.0, 1.0]
            )
        },
        {"RR": 0.5},
        qrels="query_id,doc_id\ncafé a+b/,a\n",
    ),
    "32-bit scores at the threshold": Case(
        build_parquet_with_scores([0.9, 0.7, 0.7], pa.float32()), options={"threshold": 0.7}
    ),
    "32-bit scores just under the threshold": Case(
        build_parquet_with_scores([0.9, 0.7, 0.8], pa.float32()),
        {"tp/sum": 1},
        options={"threshold": 0.70000001},
    ),
    "32 and 64 bits tie": Case(
        {
            "run/a.parquet": build_parquet([("q1", "a", 0.7), ROWS[2]]),
            "run/b.parquet": build_parquet(
                query_id=["q1"], doc_id=["b"], score=pa.array([0.7], pa.float32())
            ),
        }
    ),
    "integer scores over 2^53": Case(
        build_parquet_with_scores([2**60 + 1, 2**60, 1], pa.int64()), INEXACT_SCORE
    ),
    "decimal scores over 2^53": Case(
        build_parquet_with_scores([Decimal(2**60), 2, 1], pa.decimal128(20, 0)), INEXACT_SCORE
    ),
    "text scores over 2^53": Case(CSV.replace("2.5", str(2**60)), INEXACT_SCORE),
    "a list as Python formats it": Case(build_parquet([("q1", "['b', 'a']", 1.0)]), LIST_AS_ID),
    "a user beside a query": Case(
        build_parquet(user_id=[1], query=["q1"], doc_id=["a"], score=[1.0]),
        ExpectedError(ErrorCode.AMBIGUOUS_COLUMN, "run_columns", substrings=["'user_id', 'query'"]),
    ),
    # Text
    "empty": Case("", ExpectedError(ErrorCode.EMPTY_SOURCE)),
    "only a header": Case("query_id,doc_id,score\n", ExpectedError(ErrorCode.EMPTY_SOURCE)),
    "files with different dialects": Case(
        {"run/a.csv": CSV[:31], "run/b.csv": "score;doc_id;qid\n1,5;a;q1\n0,5;c;q2\n"}
    ),
    "a header in only the first file": Case(
        {"run/a.csv": "doc_id,query_id,score\nb,q1,2.5\n", "run/b.csv": "a,q1,1.5\n"},
        ExpectedError(ErrorCode.INCONSISTENT_SOURCE),
    ),
    "a row above the header": Case(
        "q1,b,0.5\n" + CSV,
        ExpectedError(
            ErrorCode.MALFORMED_RECORD, lines=["q1,b,0.5"], header_lines=["query_id,doc_id,score"]
        ),
    ),
    "a comment or a row": Case(
        CSV + "#q1,d,0.5\n",
        ExpectedError(ErrorCode.MALFORMED_RECORD, line="#q1,d,0.5", substrings=["comment"]),
    ),
    "two candidate query columns": Case(
        "query_id,qid,doc_id,score\nq1,q1,a,1\n",
        ExpectedError(ErrorCode.AMBIGUOUS_COLUMN, "run_columns", substrings=["'query_id', 'qid'"]),
    ),
    "unknown names": Case(
        "a,b,c\nq1,a,0.5\n",
        ExpectedError(ErrorCode.MISSING_COLUMN, "run_columns", substrings=["'a', 'b', 'c'"]),
    ),
    "a query column called text": Case(
        CSV.replace("query_id", "text"),
        ExpectedError(ErrorCode.MISSING_COLUMN, "run_columns", substrings=["'text'", "query="]),
    ),
    "qrels as the run": Case(
        "q1 0 a 1\n", ExpectedError(ErrorCode.AMBIGUOUS_FORMAT, "qrels", "run")
    ),
    "headerless pairs": Case(
        "q1 a\nq1 b\n",
        ExpectedError(ErrorCode.AMBIGUOUS_FORMAT, "run_format", substrings=["run_format='pairs'"]),
    ),
    "descending integers in the third column": Case(
        "q1 b 2\nq1 a 1\nq2 c 1\n", ExpectedError(ErrorCode.AMBIGUOUS_ORDER, "run_format")
    ),
    "five columns that are not TREC's": Case(
        "1 20 4 1 0.5\n1 21 3 2 0.4\n",
        ExpectedError(ErrorCode.AMBIGUOUS_FORMAT, "run_format", lines=["1 20 4 1 0.5"]),
    ),
    "a comma that may separate thousands": Case(
        "qid\tdocno\tscore\nq1\ta\t1,234\n",
        ExpectedError(ErrorCode.INVALID_VALUE, substrings=["1,234", "thousands"]),
    ),
    "a dot before any decimal comma": Case(
        "qid;docno;score\nq1;b;1.234\n" + "".join(f"x;{i};1\n" for i in range(9000)) + "q1;a;0,5\n",
        ExpectedError(ErrorCode.INVALID_VALUE, substrings=["1.234", "thousands"]),
    ),
    "thousands separators": Case("qid;docno;score\nq1;b;1.200,5\nq1;a;999,5\nq2;c;1 000\n"),
    "literal quotes in a TSV": Case(
        'qid\ttitle\tbody\tdocno\tscore\nq1\t"Tea\t5"\tb\t2.5\nq1\tx\ty\ta\t1.5\nq2\t"x\ty\tc\t0.5\n'
    ),
    "a quoted field that includes a row": Case(
        'qid,docno,score,text\nq1,b,2.5,"Tea\nq1,a,1.5,x\nq2,c,0.5,5"\n',
        ExpectedError(ErrorCode.MALFORMED_RECORD, "run_format", continuation_line="'q1,a,1.5,x'"),
    ),
    "several ids in a field": Case("query_id,results,score\nq1,b|a,1\n", LIST_AS_ID),
    "LETOR": Case(
        "2 qid:1 1:0.5 2:0.1 #docid = a\n",
        ExpectedError(ErrorCode.UNSUPPORTED_FORMAT, substrings=["LETOR"]),
    ),
    "UTF-16": Case(
        TREC.encode("utf-16"), ExpectedError(ErrorCode.INVALID_ENCODING, encoding="UTF-16")
    ),
    "Latin-1": Case(
        (TREC + "q1 Q0 café 3 1 t\n").encode("latin-1"),
        ExpectedError(ErrorCode.INVALID_ENCODING, substrings=["caf"]),
    ),
    "Latin-1 after the sampled lines": Case(
        (LONG_TREC + "q1 Q0 café 3 1 t\n").encode("latin-1"),
        ExpectedError(ErrorCode.INVALID_ENCODING, substrings=["caf"]),
    ),
    "a literal replacement character": Case(TREC.replace(" b ", " \ufffd ")),
    **{
        f"truncated {extension}": Case(
            {f"run.{extension}": content[:-100]},
            ExpectedError(ErrorCode.UNREADABLE_SOURCE, substrings=[f"run.{extension}"]),
            f"run.{extension}",
        )
        for extension, content in {
            "gz": gzip.compress(LONG_TREC.encode()),
            "bz2": bz2.compress(LONG_TREC.encode(), 1),
            "snappy": compress_hadoop_blocks(LONG_TREC.encode()[:-99], "snappy")
            + compress_hadoop_blocks(random.Random(0).randbytes(290), "snappy"),
            "zst": pa.compress(LONG_TREC.encode(), "zstd", asbytes=True),
        }.items()
    },
    "a fallback column name beside a plausible one": Case(
        "id,query,url,score\n1,q1,a,0.5\n",
        ExpectedError(
            ErrorCode.AMBIGUOUS_COLUMN, "run_columns", substrings=["'id', 'url'", "doc=COLUMN"]
        ),
    ),
    "a topic beside a question": Case(
        "topic,question,doc_id,score\nt,q1,a,1\n",
        ExpectedError(
            ErrorCode.AMBIGUOUS_COLUMN, "run_columns", substrings=["'topic', 'question'"]
        ),
    ),
    "a rating beside a prediction": Case(
        "user_id,item_id,rating,predicted_rating\nq1,a,5,1.5\n",
        ExpectedError(
            ErrorCode.AMBIGUOUS_COLUMN, "run_columns", substrings=["'rating', 'predicted_rating'"]
        ),
    ),
    "one column as both grade and score": Case(
        {},
        ExpectedError(ErrorCode.AMBIGUOUS_COLUMN, "qrels_columns", "run_columns", column="score"),
        "qrels",
        "qid,docno,score,views\nq1,a,1.5,0\n",
    ),
    "pairs above their header": Case(
        TREC,
        ExpectedError(ErrorCode.MALFORMED_RECORD, lines=["a,d1"], header_lines=["query,doc_id"]),
        qrels="a,d1\nquery,doc_id\nz,d3\n",
    ),
    "a second header among pairs": Case(
        TREC,
        ExpectedError(ErrorCode.MALFORMED_RECORD, line="doc_id,query"),
        qrels="query,doc_id\nq1,a\ndoc_id,query\nc,q2\n",
    ),
    "an unnamed index": Case(
        ",doc_id,score\nq1,a,1.5\n",
        ExpectedError(ErrorCode.MISSING_COLUMN, "run_columns", substrings=["'column 1'"]),
        qrels="doc_id,label\na,1\n",
    ),
    "a header in a comment": Case("# docno qid score\nb q1 2\na q1 1\nc q2 1\n"),
    "ids separated by spaces": Case(
        "user_id,recommendations,score\nq1,b a,1\n",
        ExpectedError(ErrorCode.INVALID_VALUE, substrings=["doc=recommendations"]),
    ),
    "a list as Spark formats it": Case(build_parquet([("q1", "[b, a]", 1.0)]), LIST_AS_ID),
    "a header with one known name": Case(
        TREC,
        ExpectedError(
            ErrorCode.MISSING_COLUMN, "qrels_columns", substrings=["'Course_url'", "doc=COLUMN"]
        ),
        qrels="Query,Course_url\nq1,a\nq2,c\n",
    ),
    "a header with one known name above pairs": Case(
        TREC,
        ExpectedError(
            ErrorCode.MISSING_COLUMN, "qrels_columns", substrings=["'Search'", "query=COLUMN"]
        ),
        qrels="Search\tDocument\nq1\ta\n",
        options={"qrels_format": "pairs"},
    ),
    "two unknown names": Case(
        TREC,
        ExpectedError(
            ErrorCode.AMBIGUOUS_FORMAT, "qrels_format", substrings=["query=COLUMN,doc=COLUMN"]
        ),
        qrels="Phrase,Link\nq1,a\n",
    ),
    "string grades with no header": Case(
        TREC, qrels="q2,c,Rel\nq1,a,Rel\nq1,b,No\n", options={"grades": {"rel": 1, "no": 0}}
    ),
    "string grades without the grades option": Case(
        TREC,
        ExpectedError(ErrorCode.INVALID_VALUE, "grades", substrings=["Bad=NUMBER,Good=NUMBER"]),
        qrels="q1 a Good\nq1 b Bad\nq2 c Good\n",
    ),
    "a header that ends in a string grade": Case(
        TREC,
        ExpectedError(
            ErrorCode.MISSING_COLUMN, "qrels_columns", substrings=["'Search term', 'URL'"]
        ),
        qrels="Search term,URL,Relevant\nq1,a,Relevant\nq2,c,Relevant\n",
        options={"grades": {"relevant": 1}},
    ),
    "a run as the qrels": Case(
        TREC, ExpectedError(ErrorCode.AMBIGUOUS_FORMAT, "qrels", "run"), qrels=TREC
    ),
    "preference judgments": Case(
        TREC,
        ExpectedError(ErrorCode.AMBIGUOUS_FORMAT, substrings=["preference"]),
        qrels="q1 u1 g1 a 2\nq1 u1 g1 b 1\n",
    ),
    "subtopics in TREC's format": Case(
        TREC,
        ExpectedError(
            ErrorCode.CONFLICTING_VALUES, "raters", substrings=["subtopic", "raters='max'"]
        ),
        qrels="q1 1 a 1\nq1 2 a 0\n",
    ),
    "subtopics in a column": Case(
        TREC,
        ExpectedError(
            ErrorCode.CONFLICTING_VALUES, "raters", substrings=["'intent_id'", "raters='max'"]
        ),
        qrels="qid,intent_id,docno,rel\nq1,1,a,1\nq1,2,a,0\n",
    ),
    "the best subtopic": Case(
        TREC, qrels="q1 1 a 1\nq1 2 a 0\nq1 3 a 0\nq2 1 c 1\n", options={"raters": "max"}
    ),
    "a shard is missing": Case(
        {"run/t-00000-of-00002.parquet": FIRST_ROW},
        ExpectedError(ErrorCode.INCOMPLETE_SOURCE, substrings=["1 of the 2 files"]),
    ),
    "an empty Delta commit": Case(
        {f"run/_delta_log/{0:020}.json": ""},
        ExpectedError(ErrorCode.UNREADABLE_SOURCE, substrings=["empty commit"]),
    ),
    # JSON
    "a document in a score partition": Case(
        {"run/score=1/a.json": '[{"qid": "q1", "docno": "a"}]'},
        ExpectedError(ErrorCode.AMBIGUOUS_FORMAT, column="score"),
    ),
    "a document of ranks": Case(
        '{"q1": {"a": 2, "b": 1}, "q2": {"c": 1}}', options={"order": "rank"}
    ),
    "a floating-point id among strings": Case(
        '[{"qid": "q1", "docno": 7.0}, {"qid": "q1", "docno": "a"}]',
        ExpectedError(ErrorCode.INVALID_COLUMN_TYPE, substrings=["7.0"]),
    ),
    "a floating-point id with a nested key of the same name": Case(
        '{"qid": "q1", "docno": 7.0, "m": {"docno": "a"}, "score": 1}\n', FLOAT_ID
    ),
    "a grade key after the sampled lines": Case(
        TREC,
        ExpectedError(ErrorCode.INVALID_VALUE, role="grade", column="relevance"),
        qrels="".join(json.dumps({"qid": q, "docno": d}) + "\n" for q, d, _ in EXTRA_ROWS)
        + '{"qid": "q1", "docno": "b", "relevance": 0}\n',
    ),
    "a floating-point id": Case(JSONL + JSONL.replace("7", "8.0"), FLOAT_ID),
    "a duplicate key in a document": Case(
        '{"q1": {"a": 1, "a": 2}}', ExpectedError(ErrorCode.DUPLICATE_DOCUMENT, query="q1", doc="a")
    ),
    "a non-numeric score": Case(
        '{"q1": {"a": 1, "b": "high"}}', ExpectedError(ErrorCode.INVALID_VALUE, substrings=["high"])
    ),
    "a truncated document": Case(
        '{"q1": {"a": 1, "b"', ExpectedError(ErrorCode.MALFORMED_RECORD, line_number=1)
    ),
    "a comment above a document": Case(
        '// exported\n{\n "q1": {"a": 1}\n}',
        ExpectedError(ErrorCode.MALFORMED_RECORD, line_number=1),
    ),
    "a wrapper": Case(
        json.dumps({"results": group_by_query(ROWS)}),
        ExpectedError(ErrorCode.MALFORMED_RECORD, substrings=["'results'"]),
    ),
    "a wrapper beside other entries": Case(
        '{"version": 2, "texts": {"q1": "x"}, "ranked": {"q1": ["a"]}}',
        ExpectedError(ErrorCode.MALFORMED_RECORD, substrings=["'ranked'"]),
    ),
    "wrapped records": Case(
        '{"rows": [{"qid": "q1", "docno": "a"}]}',
        ExpectedError(ErrorCode.MALFORMED_RECORD, substrings=["'rows'"]),
    ),
    "records with no scalar value": Case(
        '{"q": {"id": "q1"}, "docs": ["b", "a"]}\n{"q": {"id": "q2"}, "docs": ["c"]}\n',
        options={"run_columns": {"query": "q.id"}},
    ),
    "a bulk file": Case(
        '{"index": {"_id": "1"}}\n{"qid": "q1", "docs": ["b", "a"]}\n'
        '{ "create" : {} }\n{"qid": "q2", "docs": ["c"]}\n'
    ),
    "a bulk file that deletes": Case(
        '{"index": {"_id": "1"}}\n{"qid": "q1", "docs": ["a"]}\n{"delete": {"_id": "1"}}\n',
        ExpectedError(ErrorCode.UNSUPPORTED_FORMAT, value="delete"),
    ),
    "records of another type, filtered out": Case(
        '{"ping": 1}\n{"qid": "q1", "docs": ["b", "a"]}\n{"qid": "q2", "docs": ["c"]}\n',
        options={"run_where": "qid IS NOT NULL"},
    ),
    "nested 900 deep": Case(
        '{"q1": ' + "[" * 900 + "]" * 900 + "}",
        ExpectedError(ErrorCode.INVALID_COLUMN_TYPE, substrings=["nested"]),
    ),
    "two lists for a query": Case(
        '{"query_id": "q1", "docs": ["a"]}\n' * 2, ExpectedError(ErrorCode.MIXED_RUNS, query="q1")
    ),
    "fewer scores than documents": Case(
        '{"query_id": "q1", "docs": ["a", "b"], "scores": [1.5]}\n',
        ExpectedError(ErrorCode.INVALID_VALUE, substrings=['"scores": [1.5]']),
    ),
}


def on_backends(test):
    """Every case is quick on the local disk, and a sample is quick on the other backends."""
    return pytest.mark.sampled(12, except_suffix="-disk]")(parametrize_backends()(test))


def evaluate_on_backend(backend, qrels, run, **options):
    qrels, run = backend.get_uri(qrels), {"run": backend.get_uri(run)}
    result = irspark.evaluate(qrels, run, ["RR"], spark=backend.spark, **options)
    assert not backend.large or result.manifest["runs"]["run"]["path"] != "sql"
    return index_by_measure(result.rows)


@on_backends
@pytest.mark.parametrize("name", CASES)
def test_case_gives_expected_metrics_or_error(backend, name):
    case = CASES[name]
    expected = case.expected
    if "hadoop" in backend.name and case.expected_on_hadoop:
        expected = case.expected_on_hadoop
    files = case.run if isinstance(case.run, dict) else {"run": case.run}
    for path, content in {**files, "qrels": case.qrels}.items():
        (backend.directory / path).parent.mkdir(parents=True, exist_ok=True)
        (backend.directory / path).write_bytes(
            content.encode() if isinstance(content, str) else content
        )
    sources = backend.directory / "qrels", backend.directory / case.run_path
    if isinstance(expected, dict):
        metrics = evaluate_on_backend(backend, *sources, **case.options)
        assert {key: metrics[key] for key in expected} == expected
    else:
        with raises_error(expected.code, *expected.options, **expected.details) as caught:
            evaluate_on_backend(backend, *sources, **case.options)
        for substring in expected.substrings:
            assert substring in str(caught.value)


@on_backends
@pytest.mark.parametrize("format_name", WRITERS_BY_FORMAT)
def test_format_gives_expected_metrics(backend, format_name):
    if format_name == "hidden name" and "hadoop" in backend.name:
        pytest.skip("Spark ignores a file whose name starts with an underscore")
    qrels, run = generate_evaluation(1, queries=6, docs=DOCS)
    sources = []
    for rows, value_column in ((qrels, "relevance"), (run, "score")):
        (backend.directory / value_column).mkdir()
        sources.append(
            WRITERS_BY_FORMAT[format_name](backend.directory / value_column, rows, value_column)
        )
    hits = [
        [grades.get(doc, 0) >= 1 for doc in rank_documents(run).get(query, [])]
        for query, grades in group_by_query(qrels).items()
    ]
    expected = {
        "RR": sum(1 / (query_hits.index(True) + 1) for query_hits in hits if any(query_hits))
        / len(hits),
        "tp/sum": sum(query_hits.count(True) for query_hits in hits),
        "fp/sum": sum(query_hits.count(False) for query_hits in hits),
    }
    metrics = evaluate_on_backend(backend, *sources)
    assert {key: metrics[key] for key in expected} == pytest.approx(expected)
