"""A retail search system with random nightly variation and three injectable faults."""

import random

import pyarrow as pa

import irspark
from tests.nightly.support import format_date
from tests.support import build_qrels_table, build_run_table, write_parquet

QUERY_COUNT = 300
LOCALES = ["en-US"] * 5 + ["en-GB", "en-GB", "fr-FR", "de-DE", "es-ES"]
_PRODUCTS = [
    "tent",
    "boots",
    "stove",
    "jacket",
    "lantern",
    "backpack",
    "kayak",
    "gloves",
    "rope",
    "map",
]
_MODIFIERS = ["light", "winter", "waterproof", "kids", "cheap", "folding", "red", "two person"]
CONFIG = """
store = "{root}/store"
qrels = "{root}/qrels.parquet"
queries = "{root}/queries.parquet"
measures = ["nDCG@10", "RR"]
by = ["locale", "device"]
{settings}
[runs]
{runs}

[[checks]]
measure = "nDCG@10"
max_drop = 0.02

[[checks]]
min_answered = 0.85
"""


def get_locale(query):
    return LOCALES[query % 10]


def get_grade(query, doc):
    return random.Random(f"{query} {doc}").choice([0, 0, 0, 1, 1, 2, 3])


def generate_scores(query, seed, fault):
    noise = random.Random(f"{query} {seed}")
    scores = {
        f"sku-{query}-{doc}": get_grade(query, doc) + noise.gauss(0, 0.7) for doc in range(20)
    }
    if fault == "locale" and get_locale(query) == "de-DE":
        scores = {doc: -score for doc, score in scores.items()}
    if fault == "pinned":
        scores["gift-card"] = 9.0
    return {} if fault == "unanswered" and query // 10 % 10 == 3 else scores


class RetailScenario:
    def __init__(self, root, runs=("prod",), settings=""):
        self.root, self.runs, self.config = root, runs, root / "nightly.toml"
        paths = "\n".join(f'{name} = "{root}/{name}/{{date}}.parquet"' for name in runs)
        self.config.write_text(CONFIG.format(root=root, runs=paths, settings=settings))
        numbers, rng = range(QUERY_COUNT), random.Random(0)
        qrels = [
            (f"q{q}", f"sku-{q}-{doc}", get_grade(q, doc)) for q in numbers for doc in range(20)
        ]
        qrels += [(f"q{q}", "gift-card", 0) for q in numbers]
        write_parquet(root / "qrels.parquet", build_qrels_table(qrels))
        queries = {
            "query_id": [f"q{q}" for q in numbers],
            "text": [f"{rng.choice(_MODIFIERS)} {rng.choice(_PRODUCTS)}" for _ in numbers],
            "locale": list(map(get_locale, numbers)),
            "device": [rng.choice(["phone", "desktop"]) for _ in numbers],
            "traffic": [rng.randint(1, 50) for _ in numbers],
        }
        write_parquet(root / "queries.parquet", pa.table(queries))

    def publish_night(self, number, **faults):
        for name in self.runs:
            scores_by_query = {
                f"q{q}": generate_scores(q, f"{name}{number}", faults.get(name))
                for q in range(QUERY_COUNT)
            }
            rows = [
                (query, *pair)
                for query, scores in scores_by_query.items()
                for pair in scores.items()
            ]
            write_parquet(
                self.root / name / f"{format_date(number)}.parquet", build_run_table(rows)
            )
        return irspark.run_nightly(self.config, format_date(number))
