"""Every command, and the costlier options, by each of the three interfaces."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from entries import HERE, IRSPARK, SUBMIT, Builder, Contest, Entry
from workloads import WORKLOADS

NIGHT = "2027-01-02"
LAST_FORMAT_1_RELEASE = "346d692"


def build_command_contest(build: Builder, workload: str) -> Contest:
    qrels, run = map(str, build.paths(workload))
    config, inputs = _with_one_night(build, workload), build.inputs(workload)
    store, page = str(build.output / "store"), str(build.output / "report.html")
    query = "q" + "7".zfill(39 if workload == "uneven" else 1)

    def build_output_arguments(name: str) -> tuple[list[object], str]:
        path = str(build.output / name)
        return ["--output", path, "--overwrite"], f"output={path!r}, overwrite=True"

    (result, result_keywords), (clean, clean_keywords) = (
        build_output_arguments("result"),
        build_output_arguments("clean"),
    )
    both, night = f"{qrels!r}, {run!r}", ["--config", config, "--date", NIGHT]
    # The arguments, and the Python call where there is one.
    commands = {
        "evaluate": ([*inputs, *result], f"evaluate({both}, {result_keywords})"),
        "compare": ([*inputs, f"--baseline=old={run}"], f"compare({run!r}, {run!r}, {qrels!r})"),
        "thresholds": (inputs, f"thresholds({both})"),
        "explain --query": ([query, *inputs], f"explain({both}, {query!r})"),
        "explain --unjudged": (
            [10, *inputs, *build_output_arguments("unjudged")[0]],
            f"unjudged({both}, 10).write.mode('overwrite').parquet('{build.output}/pairs')",
        ),
        "trec-eval": ([qrels, run], ""),
        "convert": (["--run", run, *clean], f"convert(run={run!r}, {clean_keywords})"),
        "nightly": (night, f"run_nightly({str(config)!r}, {NIGHT!r})"),
        "report": (["--config", config, "--output", page], f"write_report({store!r}, {page!r})"),
        "gate": (night, ""),
        "history": (["--config", config], ""),
        "accept": (night, ""),
        "prune": (["--config", config], ""),
        "measures": ([], ""),
    }
    entries = [
        entry
        for name, (arguments, call) in commands.items()
        for entry in _by_each_interface(name, [*name.split(), *arguments], call)
    ]
    return Contest(entries, same_answers=False)


def build_option_contest(build: Builder, workload: str) -> Contest:
    """Of evaluate's options for logs and for labels. Both tables get a column, from a directory."""
    qrels, run = (str(build.output / name) for name in ("qrels", "run"))
    for source, target in zip(build.paths(workload), (qrels, run), strict=True):
        shutil.copytree(source, f"{target}/shop=a", copy_function=os.link)
    some = str(build.output / "some.parquet")
    pq.write_table(pq.read_table(min(Path(qrels).glob("*/*")), partitioning=None)[:5000], some)
    composite = {f"{table}_columns": "query=shop+query_id" for table in ("qrels", "run")}
    options: dict[str, dict[str, object]] = {
        "none": {},
        "where": {"run_where": "score > 0.1", "qrels_where": "relevance < 9"},
        "split-by": {"split_by": "shop"},
        "request=": {"run_columns": "request=shop"},
        "query=A+B": composite,
        "grades, missing, duplicates": {
            "grades": "0=0,1=1,2=2,3=3",
            "missing": "skip",
            "duplicates": "first",
        },
        "raters": {"raters": "max"},
        "exclude": {"exclude": some},
        "model-qrels, audit": {"model_qrels": some, "audit": 100},
    }
    entries = []
    for name, keywords in options.items():
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in keywords.items()]
        arguments = ["evaluate", "--qrels", qrels, "--run", run, *flags]
        entries += _by_each_interface(
            name, arguments, f"evaluate({qrels!r}, {run!r}, **{keywords})"
        )
    return Contest(entries, same_answers=False)


def _by_each_interface(name: str, arguments: list[object], call: str) -> list[Entry]:
    python = [sys.executable, "-c", f"import irspark; irspark.{call}"]
    return [
        Entry(name, [*IRSPARK, *arguments]),
        *([Entry(f"{name}, Python", python)] if call else []),
        Entry(f"{name}, spark-submit", [*SUBMIT, *arguments]),
    ]


def wide_report(build: Builder) -> Contest:
    """Of a night whose scores are reversed, so that it fails and has queries that lost."""
    config, run = _with_one_night(build, "wide"), build.paths("wide")[1]
    (worse := build.output / "worse").mkdir()
    for file in run.iterdir():
        rows = pq.read_table(file)
        pq.write_table(rows.set_column(2, "score", pc.negate(rows["score"])), worse / file.name)
    config.write_text(
        'unjudged_as = "irrelevant"\n' + config.read_text().replace(str(run), str(worse))
    )
    commands = [["nightly", "--date", NIGHT], ["report", "--output", build.data / "report.html"]]
    entries = [
        Entry(str(command[0]), [*IRSPARK, *command, "--config", config]) for command in commands
    ]
    return Contest(entries, same_answers=False)


def build_night_contest(build: Builder) -> Contest:
    """A second night on wide. In the undecided one, each query's first two results are new."""
    run = build.paths("wide")[1]
    (unjudged := build.output / "unjudged").mkdir(parents=True)
    for file in run.iterdir():
        rows = pq.read_table(file)
        is_new = np.arange(len(rows)) % WORKLOADS["wide"].depth < 2
        docs = pc.if_else(is_new, pc.utf8_upper(rows["doc_id"]), rows["doc_id"])
        pq.write_table(rows.set_column(1, "doc_id", docs), unjudged / file.name)
    released = build.released(LAST_FORMAT_1_RELEASE)
    entries = []
    for name, launcher, second_run in (
        (f"passing, {LAST_FORMAT_1_RELEASE}", released, run),
        ("passing", IRSPARK, run),
        ("undecided", IRSPARK, unjudged),
    ):
        config = _with_one_night(build, "wide", f"store-{len(entries)}", launcher)
        config.write_text(config.read_text().replace(str(run), str(second_run)))
        entries.append(Entry(name, [*launcher, "nightly", "--config", config, "--date", NIGHT]))
    return Contest(entries, same_answers=False)


def thousand_nights(build: Builder) -> Contest:
    config = _with_one_night(build, "small")
    subprocess.run([sys.executable, HERE / "nights.py", build.output / "store", "1000"], check=True)
    gate, history = ["gate", "--date", "2029-06-01"], ["history", "--format", "json"]
    entries = [
        Entry(command[0], [*IRSPARK, *command, "--config", config]) for command in (gate, history)
    ]
    return Contest(entries, same_answers=False)


def _with_one_night(
    build: Builder, workload: str, store: str = "store", launcher: Sequence[object] = IRSPARK
) -> Path:
    """A config whose first night is published, so that the next has something to compare with."""
    qrels, run = build.paths(workload)
    config = build.output / f"{store}.toml"
    build.output.mkdir(exist_ok=True)
    config.write_text(
        f'store = "{build.output}/{store}"\nqrels = "{qrels}"\n[runs]\nprod = "{run}"\n'
        '[[checks]]\nmeasure = "nDCG@10"\nmax_drop = 0.01\n'
    )
    publish = [*launcher, "nightly", "--config", config, "--date", "2027-01-01"]
    subprocess.run(publish, check=True, capture_output=True)
    return config
