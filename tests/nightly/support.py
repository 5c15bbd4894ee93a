"""A synthetic search system whose quality is set for each night."""

from datetime import date, timedelta

import pyarrow as pa

from tests.support import build_qrels_table, build_run_table, write_parquet

QUERY_COUNT = 100
CONFIG = """
store = "{root}/store"
qrels = "{root}/qrels/{{date}}"
measures = ["RR"]
{settings}
[runs]
prod = "{root}/runs/date={{date}}"
{checks}
"""
MAX_DROP_CHECK = '[[checks]]\nmeasure = "RR"\nmax_drop = 0.03'


def format_date(number):
    return str(date(2027, 1, 1) + timedelta(number - 1))


class NightlyScenario:
    """Each query's relevant document is `good`. A degraded query ranks it second: RR 0.5."""

    def __init__(self, root, checks=MAX_DROP_CHECK, settings=""):
        self.root, self.config = root, root / "nightly.toml"
        self.write_config(checks, settings)
        languages = ["fa" if number < 20 else "en" for number in range(QUERY_COUNT)]
        texts = [
            "<script>alert(1)</script>",
            "=1+1",
            "کفش کوهنوردی",
            *(f"query {n}" for n in range(3, QUERY_COUNT)),
        ]
        write_parquet(
            root / "queries.parquet",
            pa.table({"qid": range(QUERY_COUNT), "text": texts, "language": languages}),
        )

    def write_config(self, checks=MAX_DROP_CHECK, settings=""):
        self.config.write_text(CONFIG.format(root=self.root, checks=checks, settings=settings))

    def get_run_path(self, number):
        return self.root / "runs" / f"date={format_date(number)}" / "part.parquet"

    def write_inputs(
        self,
        number,
        degraded=(),
        rejudged=(),
        prefix="",
        query_ids=range(QUERY_COUNT),
        unanswered=(),
        unjudged=(),
    ):
        """In a rejudged query the other document is relevant too, so its RR is always 1."""
        run = [
            (str(query), prefix + doc, score)
            for query in query_ids
            for doc, score in (("good", 0.0 if query in degraded else 2.0), ("other", 1.0))
            if query not in unanswered
        ]
        qrels = [(str(query), "good", 1) for query in query_ids if query not in unjudged]
        qrels += [(str(query), "other", 1) for query in rejudged]
        write_parquet(self.get_run_path(number), build_run_table(run))
        write_parquet(
            self.root / "qrels" / format_date(number) / "part.parquet", build_qrels_table(qrels)
        )

    def write_queries(self, query_count=QUERY_COUNT, **columns):
        """Write the queries table from functions of the query number, and return its TOML line."""
        values = {
            name: list(map(get_value, range(query_count))) for name, get_value in columns.items()
        }
        write_parquet(
            self.root / "queries.parquet", pa.table({"qid": range(query_count), **values})
        )
        return f'queries = "{self.root}/queries.parquet"\n'

    def edit_config(self, old, new):
        assert old in self.config.read_text()
        self.config.write_text(self.config.read_text().replace(old, new))


class CliScenario(NightlyScenario):
    """A scenario that runs the commands. `last_result` is the latest gate result."""

    def __init__(self, root, cli):
        super().__init__(root)
        self.cli = cli

    def run_command(self, name, *arguments):
        return self.cli(name, "--config", self.config, *arguments)

    def publish_night(self, number, **inputs):
        self.write_inputs(number, **inputs)
        return self.run_nightly(number)

    def run_nightly(self, number):
        self.last_result = self.run_command(
            "nightly", "--date", format_date(number), "--format=json"
        ).json
        return self.last_result["verdict"]

    def get_gate_status(self, number):
        return self.run_command("gate", "--date", format_date(number)).status

    def get_baselines(self):
        return {row["role"]: (row["date"], row["method"]) for row in self.last_result["baselines"]}

    def read_history(self):
        rows = self.run_command("history", "--format=json").json
        return [(row["date"], row["value"]) for row in rows if row["measure"] == "RR"]

    def accept_night(self, number, *options):
        result = self.run_command("accept", "--date", format_date(number), *options)
        assert result.status == 0, result.err
        return result.out

    def get_check_statuses(self):
        return {
            (check["check"], check["slice"]): check["status"]
            for check in self.last_result["checks"]
        }

    def prune_store(self):
        result = self.run_command("prune", "--grace-hours", 0)
        assert result.status == 0, result.err
        return [line.split()[0] for line in result.out.splitlines()]
