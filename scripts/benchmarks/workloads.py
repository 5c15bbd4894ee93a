"""Seeded synthetic qrels and runs, written as Parquet directorys.

python workloads.py FOLDER NAME [text|delta]
"""

import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

COLLECTION = 100_000_007  # prime, so a stride through it never repeats a document
CHUNK_ROWS = 2_500_000


@dataclass(frozen=True)
class Workload:
    queries: int
    depth: int
    judgments: int
    files: int = 20
    uneven: bool = False
    long_ids: bool = False
    layout: str = "grouped"  # grouped, cut (files end inside queries) or shuffled
    scores: str = "descending"  # descending, unsorted or tied
    giant_depth: int = 0
    giant_relevant: int = 0
    requests: int = 0  # of ten results each; the first query has a tenth of them


DEEP = Workload(50_000, 1_000, 50)
MARCO = Workload(6_980, 1_000, 1, files=4)
WORKLOADS = {
    "small": Workload(200, 1_000, 50, files=1),
    "million": Workload(1_000, 1_000, 50, files=1),
    "marco": MARCO,
    "deep": DEEP,
    "wide": Workload(1_000_000, 50, 5),
    "shuffled": replace(DEEP, layout="shuffled"),
    "uneven": Workload(120_000, 400, 20, files=37, uneven=True, long_ids=True, layout="cut"),
    "ragged": Workload(300_000, 150, 10, files=61, uneven=True, layout="cut", scores="unsorted"),
    "unsorted": replace(DEEP, scores="unsorted"),
    "ties": replace(DEEP, scores="tied"),
    "deep10": replace(DEEP, queries=500_000, files=200),
    "giant-query": replace(MARCO, giant_depth=10_000_000, giant_relevant=100),
    "giant-relevant": replace(MARCO, giant_depth=200_000, giant_relevant=100_000),
    "many-judgments": replace(DEEP, judgments=1_000),
    "many-files": replace(MARCO, files=5_000, layout="cut"),
    "requests": Workload(100_000, 20, 5, files=40, requests=10_000_000),
}


def generate(name: str, root: Path) -> Path:
    """Return the directory that holds the workload's `qrels` and `run`, writing it if need be."""
    directory = root / name
    if (directory / "done").exists():
        return directory
    workload = WORKLOADS[name]
    rng = np.random.default_rng(7)
    for table in ("qrels", "run"):
        (directory / table).mkdir(parents=True, exist_ok=True)
    held, first = [], None
    for number, (qrels, run) in enumerate(_chunks(workload, rng)):
        if workload.requests:
            first = first or run[: workload.depth]
            run = _served(workload, run, first, rng)
        pq.write_table(qrels, directory / "qrels" / f"part-{number:05}.parquet")
        if workload.layout == "grouped":
            pq.write_table(run, directory / "run" / f"part-{number:05}.parquet")
        else:
            held.append(run)
    if held:
        run = pa.concat_tables(held)
        if workload.layout == "shuffled":
            run = run.take(rng.permutation(len(run)))
        step = len(run) // workload.files + 1
        for number, start in enumerate(range(0, len(run), step)):
            pq.write_table(run.slice(start, step), directory / "run" / f"part-{number:05}.parquet")
    (directory / "done").touch()
    return directory


def as_trec_text(directory: Path) -> tuple[Path, Path]:
    """Write a generated workload again as a TREC qrels file and a TREC run file."""
    import duckdb

    duckdb.execute("SET enable_progress_bar = false")
    layouts = {
        "qrels": "query_id, 0, doc_id, relevance",
        "run": "query_id, 'Q0', doc_id, 0, score, 'bench'",
    }
    for table, fields in layouts.items():
        if not (directory / f"{table}.txt").exists():
            rows = duckdb.read_parquet(str(directory / table / "*.parquet")).select(fields)
            rows.write_csv(str(directory / f"{table}.txt"), sep=" ", header=False)
    return directory / "qrels.txt", directory / "run.txt"


def as_delta(directory: Path) -> None:
    """Make Delta tables of links to the same files."""
    from deltalake import convert_to_deltalake

    for table in ("qrels", "run"):
        if not (target := directory / f"{table}.delta").exists():
            convert_to_deltalake(shutil.copytree(directory / table, target, copy_function=os.link))


def _chunks(workload: Workload, rng: np.random.Generator) -> Iterator[tuple[pa.Table, pa.Table]]:
    step = min(-(-workload.queries // min(workload.files, 20)), CHUNK_ROWS // workload.depth)
    for first in range(0, workload.queries, step):
        queries = np.arange(first, min(first + step, workload.queries))
        depths = np.full(len(queries), workload.depth)
        if workload.uneven:
            depths = (rng.lognormal(-0.5, 1, len(queries)) * workload.depth).astype(int) + 1
        yield _tables(workload, queries, depths, rng)
    if workload.giant_depth:
        giant = replace(workload, judgments=workload.giant_relevant)
        qrels, run = _tables(
            giant, np.array([workload.queries]), np.array([giant.giant_depth]), rng
        )
        yield (
            qrels.set_column(2, "relevance", pc.add(qrels["relevance"], pa.scalar(1, "int32"))),
            run,
        )


def _tables(
    workload: Workload, queries: np.ndarray, depths: np.ndarray, rng: np.random.Generator
) -> tuple[pa.Table, pa.Table]:
    origin = rng.integers(0, COLLECTION, len(queries))
    stride = rng.integers(1, COLLECTION, len(queries))
    names = _ids("q", queries, workload.long_ids)

    def pairs(owner: np.ndarray, position: np.ndarray) -> dict[str, pa.Array]:
        docs = (origin[owner] + stride[owner] * position) % COLLECTION
        return {"query_id": names.take(owner), "doc_id": _ids("d", docs, workload.long_ids)}

    owner = np.repeat(np.arange(len(queries)), depths)
    position = np.arange(len(owner)) - np.repeat(np.cumsum(depths) - depths, depths)
    scores = rng.random(len(owner))
    if workload.scores == "descending":
        scores = owner + 1 - np.sort(owner + scores)
    scores = np.ones(len(owner)) if workload.scores == "tied" else np.round(scores * 10, 4)
    run = pa.table({**pairs(owner, position), "score": scores})

    # Judgments thin out down the ranking, and about a third lie beyond its end.
    count = workload.judgments
    owner = np.repeat(np.arange(len(queries)), count)
    spread = np.sort(rng.random((len(queries), count)) ** 2, axis=1)
    room = np.maximum(2 * depths - count, 0)[:, None]
    position = ((spread * room).astype(int) + np.arange(count)).ravel()
    grades = rng.integers(0, 4, len(owner)) if count > 1 else np.ones(len(owner))
    return pa.table({**pairs(owner, position), "relevance": grades.astype("int32")}), run


def _served(
    workload: Workload, run: pa.Table, first: pa.Table, rng: np.random.Generator
) -> pa.Table:
    """Each request shows the ten best of its query's documents, by scores with fresh noise."""
    queries, depth = len(run) // workload.depth, workload.depth
    owner = rng.integers(0, queries, workload.requests * queries // workload.queries)
    numbers = pc.utf8_slice_codeunits(run["query_id"].take(owner * depth), 1).cast(pa.int64())
    run = pa.concat_tables([run, first])
    owner[::10] = queries
    noisy = run["score"].to_numpy().reshape(-1, depth)[owner] + rng.normal(
        0, 0.2, (len(owner), depth)
    )
    places = np.argsort(-noisy, axis=1)[:, :10]
    rows = run.take((owner[:, None] * depth + places).ravel())
    ids = np.arange(len(owner)) + numbers.to_numpy().min() * workload.requests
    return pa.table(
        {
            "request_id": np.repeat(ids, 10),
            "query_id": rows["query_id"],
            "doc_id": rows["doc_id"],
            "score": np.take_along_axis(noisy, places, 1).ravel().round(4),
        }
    )


def _ids(prefix: str, numbers: np.ndarray, long: bool) -> pa.Array:
    digits = pa.array(numbers).cast(pa.string())
    if long:
        digits = pc.utf8_lpad(digits, 39, "0")
    return pc.binary_join_element_wise(prefix, digits, "")


if __name__ == "__main__":
    written = generate(sys.argv[2], Path(sys.argv[1]))
    if sys.argv[3:] == ["text"]:
        as_trec_text(written)
    if sys.argv[3:] == ["delta"]:
        as_delta(written)
