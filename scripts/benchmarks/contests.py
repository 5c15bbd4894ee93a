"""What is timed against what. Each time is divided by that of the contest's first entry."""

import os
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from classifiers import TABLES
from commands import (
    build_command_contest,
    build_night_contest,
    build_option_contest,
    thousand_nights,
    wide_report,
)
from entries import (
    HERE,
    IRSPARK,
    JVM_OPTIONS,
    RELEASED,
    ROOT,
    SUBMIT,
    TWO_CORES,
    Builder,
    Contest,
    Entry,
)

THIRTY = [
    *("P.5,10,20", "recall.5,10,100", "ndcg_cut", "map_cut.10,100", "success", "AP", "RR", "nDCG"),
    *("Rprec", "bpref", "infAP", "Judged@10", "F1@10", "RR@10", "RBP"),
]
SKEWED = ["giant-query", "giant-relevant", "many-judgments", "many-files"]
SOURCES = ["parquet", "delta", "hdfs"]
ON_SPARK = ["deep", "wide", "shuffled", "ragged"]
RELEASED_ON = ["marco", "deep", "wide", "shuffled", "many-judgments"]
GROUPS = {
    "local": ["marco", "deep", "wide", "shuffled"],
    "sizes": ["example", "small", "million"],
    "spark": [
        *(f"{source}-{w}" for source in SOURCES for w in ON_SPARK),
        "defaults",
        "spark-example",
    ],
    "released": [f"released-{w}" for w in [*RELEASED_ON, "convert", "spark-convert"]],
    "classifiers": [f"{on}classify-{t}" for on in ("", "spark-") for t in TABLES if t != "words"],
    "logs": ["requests", "one-day"],
    "shapes": ["uneven", "unsorted", "ties"],
    "scale": ["deep10", "spark-deep10", "driver", *SKEWED, "twenty-runs", "spark-twenty-runs"],
    "features": [
        "thirty-deep",
        "thirty-wide",
        "all-trec",
        "text",
        "thousand-nights",
        "wide-night",
        "wide-report",
    ],
    "interfaces": [f"{name}-{w}" for name in ("commands", "options") for w in ("small", "uneven")],
}


def local(build: Builder, workload: str) -> Contest:
    peers = (build.peer(name, workload) for name in ("pytrec_eval", "duckdb"))
    return Contest([build.evaluate(workload), *peers])


def parquet(build: Builder, workload: str) -> Contest:
    """From DataFrames and from `file:` paths, which to MLlib are the same."""
    paths = build.evaluate(workload, name="irspark, file:", by=SUBMIT)
    return Contest([build.peer("frames", workload), paths, build.peer("mllib", workload)])


def defaults(build: Builder) -> Contest:
    build.output.mkdir(parents=True)
    (properties := build.output / "memory.properties").write_text("spark.driver.memory=3g\n")
    return Contest([build.peer(n, "deep", properties=properties) for n in ("frames", "mllib")])


def delta(build: Builder, workload: str) -> Contest:
    jars = ["--extra-properties-file", "$IRSPARK_TABLE_PROPERTIES"]
    ours = build.evaluate(f"{workload}:delta", by=[*SUBMIT, *jars])
    theirs = build.peer("mllib", f"{workload}:delta")
    theirs = replace(theirs, command=[theirs.command[0], *jars, *theirs.command[1:]])
    return Contest([ours, theirs], services=["tables"])


def hdfs(build: Builder, workload: str) -> Contest:
    """The files are read from Hadoop's minicluster, whose data node shares the two cores."""
    local_paths = build.paths(workload)
    moved = {path: f"$IRSPARK_HDFS/{path.name}" for path in local_paths}
    entries = [
        replace(e, name=e.name.partition(",")[0], command=[moved.get(w, w) for w in e.command])
        for e in parquet(build, workload).entries[1:]
    ]
    shell = [
        "env",
        "HADOOP_CONF_DIR=$IRSPARK_HADOOP_CONF",
        "spark-class",
        "org.apache.hadoop.fs.FsShell",
        "-Ddfs.replication=1",
        "-put",
    ]
    return Contest(entries, services=["hadoop"], before=[*shell, *local_paths, "$IRSPARK_HDFS/"])


def spark_example(build: Builder) -> Contest:
    ours = Entry("irspark", [*SUBMIT, "evaluate", *_example(build)])
    return Contest([build.peer("bare-spark", "small"), ours], same_answers=False)


def released(build: Builder, workload: str) -> Contest:
    first = build.evaluate(workload, name=RELEASED, by=build.released())
    return Contest([build.evaluate(workload), first, build.peer("duckdb", workload)])


def released_convert(build: Builder, *engine: str) -> Contest:
    convert = ["convert", *engine, "--run", build.paths("deep")[1], "--overwrite", "--output"]
    commands = {"irspark": IRSPARK, RELEASED: build.released()}
    entries = [Entry(name, [*by, *convert, build.output / name]) for name, by in commands.items()]
    return Contest(entries, same_answers=False)


def requests(build: Builder) -> Contest:
    """The log has twice the rows of wide."""
    log = build.evaluate("requests", "--run-columns=request=request_id", name="requests")
    return Contest([build.evaluate("wide", name="wide"), log], same_answers=False)


def one_day(build: Builder) -> Contest:
    run, alone = build.paths("deep")[1], build.evaluate("deep", name="stored alone")
    for day in range(1, 31):
        shutil.copytree(run, build.output / f"log/day={day:02}", copy_function=os.link)
    command = [build.output / "log" if word == run else word for word in alone.command]
    return Contest([alone, Entry("one day of 30", [*command, "--run-where=day = 7"])])


def _example(build: Builder) -> list[object]:
    tables = [f"--{table}={ROOT}/examples/{table}.parquet" for table in ("qrels", "run")]
    return [*tables, "--output", build.output / "result", "--overwrite"]


def checked(build: Builder, workload: str, on_spark: bool = False) -> Contest:
    submitted = [build.evaluate(workload, name="irspark on Spark", by=SUBMIT)] if on_spark else []
    return Contest([build.evaluate(workload), *submitted, build.peer("duckdb", workload)])


def example(build: Builder) -> Contest:
    ours = Entry("irspark", [*IRSPARK, "evaluate", *_example(build)])
    return Contest([build.peer("bare-start", "small"), ours], same_answers=False)


def tenfold(build: Builder, by: Sequence[object]) -> Contest:
    """No peer holds deep10 in memory, so its answers are checked against DuckDB's, file by file."""
    deep, deep10 = (build.evaluate(name, name=name, by=by) for name in ("deep", "deep10"))
    return Contest([deep10, build.peer("duckdb-by-file", "deep10"), replace(deep, compared=False)])


def driver(build: Builder) -> Contest:
    """With the executors in processes of their own, the peak memory is the driver's alone."""
    apart = [*SUBMIT, "--master", "$IRSPARK_MASTER", "--driver-memory", "512m"]
    return replace(
        tenfold(build, [*apart, "--conf=spark.driver.host=127.0.0.1"]), services=["spark"]
    )


def twenty_runs(build: Builder, by: Sequence[object]) -> Contest:
    more = [f"--run=r{number}={build.paths('marco')[1]}" for number in range(19)]
    twenty = build.evaluate("marco", *more, name="20 runs", by=by)
    return Contest([build.evaluate("marco", name="1 run", by=by), twenty])


def thirty(build: Builder, workload: str) -> Contest:
    many = build.evaluate(workload, *(f"-m{name}" for name in THIRTY), name="30 measures")
    return Contest([build.evaluate(workload, name="default"), many])


def all_trec(build: Builder) -> Contest:
    return Contest(
        [build.evaluate("deep", "-m", "all_trec"), build.peer("pytrec_eval-all", "deep")]
    )


def text(build: Builder) -> Contest:
    return Contest([build.evaluate("deep:text"), build.peer("pytrec_eval", "deep:text")])


def classify(build: Builder, table: str, on_spark: bool) -> Contest:
    path, script = build.data / table, HERE / "classifiers.py"
    written = ["--output", build.output / "result", "--overwrite", "--format=json"]
    ours = Entry("irspark", [*(SUBMIT if on_spark else IRSPARK), "classify", path, *written])
    submit = ["spark-submit", *TWO_CORES, "--properties-file", ROOT / "conf/spark.properties"]
    submit += JVM_OPTIONS
    name, launcher = ("mllib", submit) if on_spark else ("scikit-learn", [sys.executable])
    theirs = Entry(name, [*launcher, script, name, path])
    return Contest([ours, theirs], before=[sys.executable, script, "write", path])


CONTESTS: dict[str, Callable[[Builder], Contest]] = {
    **{w: partial(local, workload=w) for w in [*GROUPS["local"], "small", "million", "uneven"]},
    **{
        f"{s.__name__}-{w}": partial(s, workload=w)
        for s in (parquet, delta, hdfs)
        for w in ON_SPARK
    },
    **{f"released-{w}": partial(released, workload=w) for w in RELEASED_ON},
    "released-convert": released_convert,
    "released-spark-convert": lambda build: released_convert(build, "--master=local[2]"),
    "defaults": defaults,
    "spark-example": spark_example,
    "requests": requests,
    "one-day": one_day,
    **{w: partial(checked, workload=w) for w in ("unsorted", "ties")},
    **{w: partial(checked, workload=w, on_spark=True) for w in SKEWED},
    **{f"thirty-{w}": partial(thirty, workload=w) for w in ("deep", "wide")},
    **{f"commands-{w}": partial(build_command_contest, workload=w) for w in ("small", "uneven")},
    **{f"options-{w}": partial(build_option_contest, workload=w) for w in ("small", "uneven")},
    **{f"classify-{t}": partial(classify, table=t, on_spark=False) for t in TABLES},
    **{f"spark-classify-{t}": partial(classify, table=t, on_spark=True) for t in TABLES},
    "example": example,
    "deep10": partial(tenfold, by=IRSPARK),
    "spark-deep10": partial(tenfold, by=SUBMIT),
    "driver": driver,
    "twenty-runs": partial(twenty_runs, by=IRSPARK),
    "spark-twenty-runs": partial(twenty_runs, by=SUBMIT),
    "all-trec": all_trec,
    "text": text,
    "wide-night": build_night_contest,
    "wide-report": wide_report,
    "thousand-nights": thousand_nights,
}
