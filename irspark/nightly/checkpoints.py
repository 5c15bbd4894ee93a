"""Checkpoints in an attempt's directory, for a session that cannot keep them safely itself."""

import uuid
from dataclasses import replace
from functools import partial

from pyspark.sql import DataFrame

from irspark.datasets import read_stored_table
from irspark.nightly.store.repository import Store
from irspark.paths import join_path
from irspark.results.output_target import build_read_back_error
from irspark.results.retrieval import Result
from irspark.storage import Storage
from irspark.storage.base import WORK_DIRECTORY


def enable_checkpoints(store: Store, attempt: str) -> None:
    """Let the store's engine write checkpoints, which are removed when its scope is released."""
    storage, scope = store.storage, store.storage.engine.cache_scope
    directory = join_path(store.get_attempt_directory(attempt), WORK_DIRECTORY)
    has_files = False

    def write_checkpoint(frame: DataFrame) -> DataFrame:
        nonlocal has_files
        if not has_files:
            scope.add_release_callback(partial(storage.remove, directory))
            has_files = True
        return _write_and_read(storage, join_path(directory, uuid.uuid4().hex), frame)

    scope.write_checkpoint = write_checkpoint


def checkpoint_result(result: Result) -> Result:
    """Return `result` such that comparing it does not rank its runs again."""
    if result.engine.supports_caching:
        return result
    checkpoint = result.engine.cache_scope.checkpoint
    assert result.judgment_fingerprints is not None
    return replace(
        result,
        judgment_fingerprints=checkpoint(result.judgment_fingerprints),
        scores_by_run={run: checkpoint(scores) for run, scores in result.scores_by_run.items()},
        rankings_by_run={
            run: rankings.transform(checkpoint) for run, rankings in result.rankings_by_run.items()
        },
    )


def _write_and_read(storage: Storage, path: str, frame: DataFrame) -> DataFrame:
    storage.write_frame(path, frame)
    files = storage.list_files(path)
    if not files:
        raise build_read_back_error(path, "no files")
    return read_stored_table(storage, path, files, is_lazy=True)
