"""Every option, declared once. `declaration.py` says what a declaration gives.

After changing one, run scripts/generate-options to update the keyword types and the reference page.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from irspark.config.declaration import (
    CHECK,
    CLASS,
    COLUMN,
    FILTER,
    GRADES,
    SOURCE,
    SWITCH,
    Option,
    Stage,
    build_choice_type,
    build_integer_type,
    build_list_type,
    build_number_type,
    build_roles_type,
    declare_option,
)
from irspark.config.validators import FRACTION, Interval, build_unused_error
from irspark.errors import ErrorCode, InputError, format_suggestion

if TYPE_CHECKING:
    from typing_extensions import Self

MAX_AUDITED_QUERIES = 100_000
_TABLE_FORMATS = ("parquet", "table", "csv", "tsv", "csv-multiline", "jsonl", "json")
_FORMATS = ("parquet", "table", "trec", "csv", "tsv", "csv-multiline", "jsonl", "json", "pairs")


def _declare_seed() -> Any:
    return declare_option(
        0,
        build_integer_type("SEED", minimum=0),
        Stage.AUDIT,
        "The random seed of the audit, and of any randomisation test (default 0).",
    )


@dataclass(frozen=True)
class Options:
    """The base of a dataclass whose fields are declared options."""

    @classmethod
    def from_options(
        cls, options: Mapping[str, Any], used: Collection[str] | None = None
    ) -> "Self":
        """Validate `options` as a user gave them. A value of None means the default.

        An option that is not among `used` raises, because the job would ignore it.
        """
        declarations = cls.get_declarations()
        used = declarations.keys() if used is None else used
        for name, value in options.items():
            if name not in ALL_OPTIONS and name not in declarations:
                raise InputError(
                    ErrorCode.UNKNOWN_OPTION,
                    "Unknown option {name!r}.{suggestion}",
                    name=name,
                    suggestion=format_suggestion(name, declarations),
                )
            if name not in used and value is not None:
                raise build_unused_error(name)
        values = {
            name: declarations[name].value_type.validate(name, value)
            for name, value in options.items()
            if value is not None
        }
        return cls(**values)

    @classmethod
    def from_matching_keys(cls, options: Mapping[str, Any]) -> "Self":
        """Validate those of `options` that this class declares, and ignore the others."""
        return cls.from_options({name: options.get(name) for name in cls.list_names()})

    @classmethod
    def get_declarations(cls) -> dict[str, Option]:
        return {field.name: field.metadata["option"] for field in fields(cls)}

    @classmethod
    def list_names(cls, *stages: Stage) -> tuple[str, ...]:
        """Return the options of `stages`, or every option if no stage is given."""
        declarations = cls.get_declarations()
        return tuple(
            name for name, option in declarations.items() if not stages or option.stage in stages
        )


@dataclass(frozen=True)
class Settings(Options):
    """The options for evaluating rankings."""

    measures: Sequence[str] = declare_option(
        (),
        build_list_type("MEASURE"),
        Stage.SUMMARIZE,
        "A measure to compute; repeatable. `irspark measures` lists them. The default is AP, "
        "RR, nDCG@10, P@10 and R@100. TP, FP, FN, precision, recall and F1 are always computed.",
    )
    relevance_level: float = declare_option(
        1.0,
        build_number_type("L"),
        Stage.COUNT,
        "A document is relevant if its grade is at least this (default 1).",
        affects_scores=True,
    )
    duplicates: str = declare_option(
        "error",
        build_choice_type("error", "best", "first"),
        Stage.READ_RUN,
        "What to do with a document that a query lists twice: stop (the default), keep its best "
        "score, or keep every copy at its rank and let only the first be a TP.",
        affects_scores=True,
    )
    order: str | None = declare_option(
        None,
        build_choice_type("score", "distance", "rank"),
        Stage.READ_RUN,
        "Put the highest score first, the lowest score first, or order by rank. The default is "
        "the score if the run has one, and otherwise the rank.",
        affects_scores=True,
    )
    depth: int | None = declare_option(
        None,
        build_integer_type("K"),
        Stage.COUNT,
        "Keep only this many of each query's first documents.",
        affects_scores=True,
    )
    threshold: float | None = declare_option(
        None,
        build_number_type("T"),
        Stage.THRESHOLD,
        "Keep only the documents whose score is at least this.",
        affects_scores=True,
    )
    collection_size: int | None = declare_option(
        None,
        build_integer_type("N"),
        Stage.SUMMARIZE,
        "The number of documents in the collection. It adds TN, fall-out and accuracy.",
        affects_scores=True,
    )
    qrels_columns: Mapping[str, str] = declare_option(
        {},
        build_roles_type("query", "doc", "grade", "rater", "time", allows_ignoring=True),
        Stage.READ_QRELS,
        "Which column of the qrels has each role. An id may join several columns, as in A+B.",
    )
    run_columns: Mapping[str, str] = declare_option(
        {},
        build_roles_type("query", "doc", "score", "rank", "request", allows_ignoring=True),
        Stage.READ_RUN,
        "Which column of a run has each role.",
    )
    queries_columns: Mapping[str, str] = declare_option(
        {},
        build_roles_type("query", "text"),
        Stage.READ_QUERIES,
        "Which column of the queries table has each role.",
    )
    qrels_format: str | None = declare_option(
        None,
        build_choice_type(*_FORMATS, "grades", metavar="FORMAT"),
        Stage.READ_QRELS,
        "The format of the qrels. Give it only where the content is ambiguous.",
    )
    run_format: str | None = declare_option(
        None,
        build_choice_type(*_FORMATS, "ranks", "scores", metavar="FORMAT"),
        Stage.READ_RUN,
        "The format of the runs. Give it only where the content is ambiguous.",
    )
    swap_check: bool = declare_option(
        True, CHECK, Stage.MATCH, "The check that stops if the qrels and the run look swapped."
    )
    by: Sequence[str] = declare_option(
        (),
        build_list_type("COLUMN"),
        Stage.SUMMARIZE,
        "Also report each value of this column of any input, as a slice; repeatable.",
    )
    weight: str | None = declare_option(
        None,
        COLUMN,
        Stage.SUMMARIZE,
        "Add means that are weighted by this column of any input, or by `requests`.",
    )
    model_qrels_columns: Mapping[str, str] = declare_option(
        {},
        build_roles_type("query", "doc", "grade"),
        Stage.READ_MODEL_QRELS,
        "Which column of the model's labels has each role. The default is as for the qrels.",
    )
    audit: int | None = declare_option(
        None,
        build_integer_type("N", minimum=2, maximum=MAX_AUDITED_QUERIES),
        Stage.AUDIT,
        "Estimate the scores from this many random queries, which people judge in full.",
    )
    seed: int = _declare_seed()
    run_where: str | None = declare_option(
        None,
        FILTER,
        Stage.READ_RUN,
        "Keep the rows of the runs that meet this Spark SQL condition.",
    )
    qrels_where: str | None = declare_option(
        None,
        FILTER,
        Stage.READ_QRELS,
        "Keep the rows of the qrels that meet this Spark SQL condition.",
    )
    queries_where: str | None = declare_option(
        None,
        FILTER,
        Stage.READ_QUERIES,
        "Keep the rows of the queries table that meet this Spark SQL condition.",
    )
    split_by: str | None = declare_option(
        None,
        COLUMN,
        Stage.MATCH,
        "Make one run for each value of this column, and name it by that value.",
    )
    missing: str = declare_option(
        "zero",
        build_choice_type("zero", "skip"),
        Stage.COUNT,
        "Whether a judged query that the run lacks scores 0 (the default) or is left out.",
        affects_scores=True,
    )
    grades: Mapping[str, float] = declare_option(
        {}, GRADES, Stage.READ_QRELS, "The grade of each label, where the labels are words."
    )
    raters: str | None = declare_option(
        None,
        build_choice_type("majority", "median", "mean", "max", "latest"),
        Stage.READ_QRELS,
        "How to merge several raters' grades for one query and document.",
    )
    exclude: Any = declare_option(
        None,
        SOURCE,
        Stage.MATCH,
        "A table of query and document pairs to remove from the runs and the qrels.",
    )
    exclude_columns: Mapping[str, str] = declare_option(
        {},
        build_roles_type("query", "doc"),
        Stage.MATCH,
        "Which column of the excluded pairs has each role.",
    )
    list_check: bool = declare_option(
        True,
        CHECK,
        Stage.READ_RUN,
        "The check that stops if stated ranks repeat or have gaps, if the exclusion leaves "
        "short lists, or if split runs share no query.",
    )
    spellings: str | None = declare_option(
        None,
        build_choice_type("merge", "keep"),
        Stage.MATCH,
        "`keep` takes ids such as 007 and 7 as distinct. By default irspark stops and asks. "
        "`merge` applies only to classes.",
    )

    def to_dict(self) -> dict[str, Any]:
        """Return the manifest's `settings`. The manifest lists `exclude` among the sources."""
        return {name: value for name, value in vars(self).items() if name != "exclude"}


@dataclass(frozen=True)
class ClassificationSettings(Options):
    """The options for evaluating a classifier."""

    table_columns: Mapping[str, str] = declare_option(
        {},
        build_roles_type("label", "predicted", "score", allows_ignoring=True),
        Stage.READ_TABLE,
        "Which column of the table has each role.",
    )
    table_format: str | None = declare_option(
        None,
        build_choice_type(*_TABLE_FORMATS),
        Stage.READ_TABLE,
        "The format of the table. Give it only where the content is ambiguous.",
    )
    table_where: str | None = declare_option(
        None,
        FILTER,
        Stage.READ_TABLE,
        "Keep the rows of the table that meet this Spark SQL condition.",
    )
    spellings: str | None = declare_option(
        None,
        build_choice_type("merge", "keep"),
        Stage.MATCH,
        "`merge` takes Spam and spam as one class, and `keep` as two. By default irspark stops "
        "and asks.",
    )
    missing_prediction: str = declare_option(
        "error",
        build_choice_type("error", "wrong"),
        Stage.READ_TABLE,
        "What to do with a row whose predicted class or score is null: stop (the default), or "
        "count it as an FN of its true class.",
    )
    positive: str | None = declare_option(
        None, CLASS, Stage.READ_TABLE, "Score this class against the rest (default 1 or true)."
    )
    weight: str | None = declare_option(
        None,
        COLUMN,
        Stage.READ_TABLE,
        "A column of sampling weights, which say how many rows each row stands for.",
    )
    threshold: float | None = declare_option(
        None,
        build_number_type("T"),
        Stage.THRESHOLD,
        "Predict the positive class where the score is at least this (default 0.5).",
    )
    by: Sequence[str] = declare_option(
        (),
        build_list_type("COLUMN"),
        Stage.SUMMARIZE,
        "Also report each value of this column, as a slice; repeatable.",
    )


@dataclass(frozen=True)
class SignificanceOptions(Options):
    """The options for testing whether two runs differ."""

    test: str = declare_option(
        "t",
        build_choice_type("t", "randomisation", metavar="TEST"),
        Stage.TEST_SIGNIFICANCE,
        "The paired, two-sided significance test (default t).",
    )
    alpha: float = declare_option(
        0.05,
        build_number_type("ALPHA", Interval(0, 1, includes_minimum=False, includes_maximum=False)),
        Stage.TEST_SIGNIFICANCE,
        "The significance level (default 0.05). Confidence intervals cover 1 - alpha.",
    )
    seed: int = _declare_seed()
    resamples: int = declare_option(
        9999,
        build_integer_type("N", maximum=1_000_000),
        Stage.TEST_SIGNIFICANCE,
        "The number of resamples in the randomisation test (default 9999).",
    )
    unjudged_as: str = declare_option(
        "unknown",
        build_choice_type("unknown", "irrelevant"),
        Stage.TEST_SIGNIFICANCE,
        "With `unknown` (the default), the verdict is `undecided` if unjudged documents could "
        "explain a change. With `irrelevant`, they count as not relevant.",
    )


@dataclass(frozen=True)
class ComparisonOptions(Options):
    """The options of `compare` that select what it tests."""

    average: str = declare_option(
        "macro",
        build_choice_type("macro", "micro"),
        Stage.TEST_SIGNIFICANCE,
        "`micro` tests the global precision, recall and F1, and other ratios of summed counts. "
        "The default, `macro`, tests the mean over queries.",
    )


@dataclass(frozen=True)
class ThresholdSelectionOptions(Options):
    """The options for selecting the best threshold. By default it has the highest F1."""

    beta: float | None = declare_option(
        None,
        build_number_type("BETA", Interval(0, 1_000_000)),
        Stage.SELECT_THRESHOLD,
        "Select the highest F(beta). A beta of 2 favours recall, and 0.5 favours precision.",
    )
    min_precision: float | None = declare_option(
        None,
        build_number_type("P", FRACTION),
        Stage.SELECT_THRESHOLD,
        "Select the highest recall among the thresholds with at least this precision.",
    )
    min_recall: float | None = declare_option(
        None,
        build_number_type("R", FRACTION),
        Stage.SELECT_THRESHOLD,
        "Select the highest precision among the thresholds with at least this recall.",
    )
    confidence: float | None = declare_option(
        None,
        build_number_type("C", Interval(0.5, 1, includes_maximum=False)),
        Stage.SELECT_THRESHOLD,
        "Require the minimum precision or recall to hold on new data with this probability.",
    )
    by_rank: bool = declare_option(
        False, SWITCH, Stage.SELECT_THRESHOLD, "Try every rank cutoff in place of every score."
    )


@dataclass(frozen=True)
class NightlyOptions(Options):
    """The options of the nightly job, apart from its store, inputs and checks."""

    min_overlap: float = declare_option(
        0.5,
        build_number_type("FRACTION", FRACTION),
        Stage.GATE,
        "The minimum fraction of a night's queries that must have a baseline, and of its usual "
        "queries that a slice must keep (default 0.5).",
    )
    ranking_depth: int | None = declare_option(
        None,
        build_integer_type("K", maximum=100_000),
        Stage.GATE,
        "How many of each query's first documents a night stores. The default is the deepest "
        "cutoff of a checked measure, at least 10, and 100 for a measure with no cutoff.",
    )
    report: bool = declare_option(
        False, SWITCH, Stage.SUMMARIZE, "Write report.html beside the night's tables."
    )


_DECLARATIONS = ClassificationSettings.get_declarations() | Settings.get_declarations()
ALL_OPTIONS = tuple(dict.fromkeys([*Settings.list_names(), *ClassificationSettings.list_names()]))
ROLES = {
    name: option.value_type.roles
    for name, option in _DECLARATIONS.items()
    if option.value_type.roles
}
SCORING_OPTIONS = tuple(name for name in ALL_OPTIONS if _DECLARATIONS[name].affects_scores)
QRELS_READ_OPTIONS = Settings.list_names(Stage.READ_QRELS)
RUN_READ_OPTIONS = Settings.list_names(Stage.READ_RUN)
QUERIES_READ_OPTIONS = Settings.list_names(Stage.READ_QUERIES)
READ_OPTIONS = Settings.list_names(Stage.READ_QRELS, Stage.READ_RUN, Stage.MATCH)

# The options of the commands that use only some stages.
CONVERT_OPTIONS = (*QRELS_READ_OPTIONS, *RUN_READ_OPTIONS)
THRESHOLD_OPTIONS = (*READ_OPTIONS, *Settings.list_names(Stage.COUNT))
TABLE_THRESHOLD_OPTIONS = ClassificationSettings.list_names(Stage.READ_TABLE, Stage.MATCH)
POOLING_OPTIONS = (
    *THRESHOLD_OPTIONS,
    *Settings.list_names(Stage.READ_QUERIES, Stage.THRESHOLD, Stage.AUDIT),
)
EXPLAIN_OPTIONS = tuple(
    dict.fromkeys([*READ_OPTIONS, *SCORING_OPTIONS, *QUERIES_READ_OPTIONS, "measures"])
)
