"""Typed keyword options. scripts/generate-options writes this file."""

# ruff: noqa: E501
# fmt: off
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict


class EvaluateOptions(TypedDict, total=False):
    relevance_level: float | None
    duplicates: Literal['error', 'best', 'first'] | None
    order: Literal['score', 'distance', 'rank'] | None
    depth: int | None
    threshold: float | None
    collection_size: int | None
    qrels_columns: str | Mapping[str, str] | None
    run_columns: str | Mapping[str, str] | None
    queries_columns: str | Mapping[str, str] | None
    qrels_format: Literal['parquet', 'table', 'trec', 'csv', 'tsv', 'csv-multiline', 'jsonl', 'json', 'pairs', 'grades'] | None
    run_format: Literal['parquet', 'table', 'trec', 'csv', 'tsv', 'csv-multiline', 'jsonl', 'json', 'pairs', 'ranks', 'scores'] | None
    swap_check: bool | None
    by: str | Sequence[str] | None
    weight: str | None
    model_qrels_columns: str | Mapping[str, str] | None
    audit: int | None
    seed: int | None
    run_where: str | None
    qrels_where: str | None
    queries_where: str | None
    split_by: str | None
    missing: Literal['zero', 'skip'] | None
    grades: str | Mapping[str, float] | None
    raters: Literal['majority', 'median', 'mean', 'max', 'latest'] | None
    exclude: Any | None
    exclude_columns: str | Mapping[str, str] | None
    list_check: bool | None
    spellings: Literal['merge', 'keep'] | None


class ClassifyOptions(TypedDict, total=False):
    table_columns: str | Mapping[str, str] | None
    table_format: Literal['parquet', 'table', 'csv', 'tsv', 'csv-multiline', 'jsonl', 'json'] | None
    table_where: str | None
    spellings: Literal['merge', 'keep'] | None
    missing_prediction: Literal['error', 'wrong'] | None
    positive: str | int | bool | None
    weight: str | None
    threshold: float | None
    by: str | Sequence[str] | None


class ThresholdOptions(TypedDict, total=False):
    beta: float | None
    min_precision: float | None
    min_recall: float | None
    confidence: float | None
    by_rank: bool | None
    duplicates: Literal['error', 'best', 'first'] | None
    order: Literal['score', 'distance', 'rank'] | None
    qrels_columns: str | Mapping[str, str] | None
    run_columns: str | Mapping[str, str] | None
    qrels_format: Literal['parquet', 'table', 'trec', 'csv', 'tsv', 'csv-multiline', 'jsonl', 'json', 'pairs', 'grades'] | None
    run_format: Literal['parquet', 'table', 'trec', 'csv', 'tsv', 'csv-multiline', 'jsonl', 'json', 'pairs', 'ranks', 'scores'] | None
    swap_check: bool | None
    run_where: str | None
    qrels_where: str | None
    split_by: str | None
    grades: str | Mapping[str, float] | None
    raters: Literal['majority', 'median', 'mean', 'max', 'latest'] | None
    exclude: Any | None
    exclude_columns: str | Mapping[str, str] | None
    list_check: bool | None
    spellings: Literal['merge', 'keep'] | None
    relevance_level: float | None
    depth: int | None
    missing: Literal['zero', 'skip'] | None
    table_columns: str | Mapping[str, str] | None
    table_format: Literal['parquet', 'table', 'csv', 'tsv', 'csv-multiline', 'jsonl', 'json'] | None
    table_where: str | None
    missing_prediction: Literal['error', 'wrong'] | None
    positive: str | int | bool | None
    weight: str | None


class ExplainOptions(TypedDict, total=False):
    duplicates: Literal['error', 'best', 'first'] | None
    order: Literal['score', 'distance', 'rank'] | None
    qrels_columns: str | Mapping[str, str] | None
    run_columns: str | Mapping[str, str] | None
    qrels_format: Literal['parquet', 'table', 'trec', 'csv', 'tsv', 'csv-multiline', 'jsonl', 'json', 'pairs', 'grades'] | None
    run_format: Literal['parquet', 'table', 'trec', 'csv', 'tsv', 'csv-multiline', 'jsonl', 'json', 'pairs', 'ranks', 'scores'] | None
    swap_check: bool | None
    run_where: str | None
    qrels_where: str | None
    split_by: str | None
    grades: str | Mapping[str, float] | None
    raters: Literal['majority', 'median', 'mean', 'max', 'latest'] | None
    exclude: Any | None
    exclude_columns: str | Mapping[str, str] | None
    list_check: bool | None
    spellings: Literal['merge', 'keep'] | None
    relevance_level: float | None
    depth: int | None
    threshold: float | None
    collection_size: int | None
    missing: Literal['zero', 'skip'] | None
    queries_columns: str | Mapping[str, str] | None
    queries_where: str | None
    measures: str | Sequence[str] | None


class UnjudgedOptions(TypedDict, total=False):
    duplicates: Literal['error', 'best', 'first'] | None
    order: Literal['score', 'distance', 'rank'] | None
    qrels_columns: str | Mapping[str, str] | None
    run_columns: str | Mapping[str, str] | None
    qrels_format: Literal['parquet', 'table', 'trec', 'csv', 'tsv', 'csv-multiline', 'jsonl', 'json', 'pairs', 'grades'] | None
    run_format: Literal['parquet', 'table', 'trec', 'csv', 'tsv', 'csv-multiline', 'jsonl', 'json', 'pairs', 'ranks', 'scores'] | None
    swap_check: bool | None
    run_where: str | None
    qrels_where: str | None
    split_by: str | None
    grades: str | Mapping[str, float] | None
    raters: Literal['majority', 'median', 'mean', 'max', 'latest'] | None
    exclude: Any | None
    exclude_columns: str | Mapping[str, str] | None
    list_check: bool | None
    spellings: Literal['merge', 'keep'] | None
    relevance_level: float | None
    depth: int | None
    missing: Literal['zero', 'skip'] | None
    threshold: float | None
    queries_columns: str | Mapping[str, str] | None
    audit: int | None
    seed: int | None
    queries_where: str | None


class ConvertOptions(TypedDict, total=False):
    qrels_columns: str | Mapping[str, str] | None
    qrels_format: Literal['parquet', 'table', 'trec', 'csv', 'tsv', 'csv-multiline', 'jsonl', 'json', 'pairs', 'grades'] | None
    qrels_where: str | None
    grades: str | Mapping[str, float] | None
    raters: Literal['majority', 'median', 'mean', 'max', 'latest'] | None
    duplicates: Literal['error', 'best', 'first'] | None
    order: Literal['score', 'distance', 'rank'] | None
    run_columns: str | Mapping[str, str] | None
    run_format: Literal['parquet', 'table', 'trec', 'csv', 'tsv', 'csv-multiline', 'jsonl', 'json', 'pairs', 'ranks', 'scores'] | None
    run_where: str | None
    list_check: bool | None


class CompareOptions(EvaluateOptions, total=False):
    test: Literal['t', 'randomisation'] | None
    alpha: float | None
    resamples: int | None
    unjudged_as: Literal['unknown', 'irrelevant'] | None
    average: Literal['macro', 'micro'] | None
