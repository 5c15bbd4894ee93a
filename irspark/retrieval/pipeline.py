"""One call of `evaluate`: load the inputs, score the runs, and write the result."""

from collections.abc import Mapping
from typing import Any

from irspark.config.options import Settings
from irspark.engine import Engine
from irspark.paths import Location
from irspark.results.result_writer import ResultDirectory
from irspark.results.retrieval import Result
from irspark.retrieval.evaluator import can_read_once, create_evaluator


def run_evaluation(
    engine: Engine,
    qrels: Any,
    runs: Mapping[str, Any],
    settings: Settings,
    *,
    queries: Any = None,
    model_qrels: Any = None,
    output: Location | None = None,
    overwrite: bool = False,
) -> Result:
    inputs = [qrels, *runs.values(), queries, model_qrels, settings.exclude]
    directory = None if output is None else ResultDirectory(engine, output, overwrite, inputs)

    # Qrels that are read only once cannot differ between reads, and so need no cached copy.
    rereads = (model_qrels, settings.exclude, settings.raters, settings.split_by, settings.weight)
    is_plain_job = len(runs) == 1 and not settings.by and all(use is None for use in rereads)
    reads_qrels_once = is_plain_job and can_read_once(engine)
    with engine.open_cache_scope() as pin_scope:
        evaluator = create_evaluator(
            engine,
            qrels,
            settings,
            queries=queries,
            model_qrels=model_qrels,
            pin_scope=pin_scope,
            pins_qrels=not reads_qrels_once,
        )
        datasets = evaluator.load_runs(runs)
        choices = map(evaluator.ranker.choose_backend, datasets.values())
        if reads_qrels_once and not all(choice.uses_arrow for choice in choices):
            evaluator = evaluator.pin_qrels()  # the SQL backend reads them twice
        result = evaluator.evaluate_datasets(datasets)
        if directory:
            directory.write(result)
    return result
