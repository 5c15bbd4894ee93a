"""Detecting ids that fail to match only because a spreadsheet reformatted them.

The ranking backends count the ids that match SUSPECT_ID_PATTERN. These queries run only if there
are any.
"""

from collections.abc import Collection
from datetime import date
from typing import NamedTuple, NoReturn

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from irspark.dataframe_utils import collect_checked, union_all
from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError, Message
from irspark.spreadsheet import MONTH, MONTHS

_EXPONENT = r"-?[0-9](?:[.,][0-9]+[eE]|E)\+[0-9]{2,3}"
_LONG_INTEGER = "[1-9][0-9]{15,}"  # a spreadsheet keeps 15 significant digits
_TRUNCATED_INTEGER = "[1-9][0-9]{14}0+"
_GROUPED_INTEGER = "[1-9][0-9]{0,2}(?:,[0-9]{3})+"
_REFORMATTED_DATE = f"[0-9]{{1,2}}-{MONTH}(?:-[0-9]{{2}})?|{MONTH}-[0-9]{{2}}"
_LOCAL_DATE = r"[0-9]{1,2}/[0-9]{1,2}/[0-9]{2,4}|[0-9]{2}\.[0-9]{2}\.[0-9]{4}"
_DATE = f"(?:[0-9]{{1,4}}|{MONTH}[A-Za-z]{{0,6}})(?:[-/. ]?(?:[0-9]{{1,4}}|{MONTH})){{1,2}}"
_ISO_DATE = "(?:19|20)[0-9]{2}-[01][0-9]-[0-3][0-9]"  # may have become a serial number
_TIME = "[0-9]{1,4}:[0-9]{1,2}(?::[0-9]{1,2})?(?: AM)?"
_PADDED_TIME = "0[0-9]:[0-9]{2}(?::[0-9]{2})?|[0-9]{1,4}:(?:0[0-9]|[0-9]{2}:0[0-9](?: AM)?)"
_PADDED_NUMBER = r"\+[0-9]+|0[0-9]+(?:\.[0-9]+)?|-?[0-9]+\.[0-9]*0"
_SUSPECT_FORMS = [
    _EXPONENT,
    _TRUNCATED_INTEGER,
    _GROUPED_INTEGER,
    _PADDED_NUMBER,
    _REFORMATTED_DATE,
    _LOCAL_DATE,
    _ISO_DATE,
    _PADDED_TIME,
    "TRUE|FALSE",
    "'.+",
]
# An id or its altered form, or both, match this pattern.
SUSPECT_ID_PATTERN = f"^(?:{'|'.join(_SUSPECT_FORMS)})$"
MAX_WORD_LENGTH = 6  # the maximum length of a suspect id that starts with a letter
_MAX_PROFILED_LENGTH = 100
_EXPORT_HINT = Message(
    "Export the table again with its ids formatted as text. "
    "If the ids are correct and distinct, give {option:spellings=keep}."
)


class IdTable(NamedTuple):
    """The ids of one source, to be compared with those of another."""

    source_name: str
    frame: DataFrame  # `id`, and the `scope` within which it must match, such as its query


def select_ids(
    source_name: str, frame: DataFrame, id_column: Column, scope: Column | None = None
) -> IdTable:
    """Return `id_column` of `frame`, to be matched within `scope`, or globally by default."""
    scope = F.lit("") if scope is None else scope
    return IdTable(source_name, frame.select(id_column.alias("id"), scope.alias("scope")))


def is_suspect(id_column: Column) -> Column:
    """Return whether an id matches SUSPECT_ID_PATTERN. A cheap test excludes most ids first."""
    is_candidate = (id_column < ":") | (F.octet_length(id_column) <= MAX_WORD_LENGTH)
    return F.when(is_candidate, id_column).rlike(SUSPECT_ID_PATTERN)


def validate_id_formats(engine: Engine, first: IdTable, second: IdTable, id_type: str) -> None:
    """Raise for two unmatched ids in one scope that differ only as a spreadsheet changes ids."""
    profiles = [
        _profile_ids(engine.add_optimizer_barrier(table.frame)) for table in (first, second)
    ]
    lengths = {length for profile in profiles for _, length in profile}
    for table, other, profile in ((first, second, profiles[0]), (second, first, profiles[1])):
        forms = {form for form, _ in profile}
        if "exponent" in forms:
            _raise_exponent_error(table, other, id_type)
        altered_forms = {"padded", "truncated", "other"} & forms
        if "long" in forms:  # one intact long integer shows that the table has no truncated ones
            altered_forms.discard("truncated")
        if len(lengths) == 1:  # all ids have one length, so none has lost its padding
            altered_forms.discard("padded")
        if not altered_forms:
            continue
        with engine.open_cache_scope() as scope:
            # Without caching, the planner would copy each reader's expressions into every pattern.
            ids = scope.cache(table.frame)
            other_ids = scope.cache(other.frame)
            pair = _find_altered_pair(ids, other_ids, altered_forms)
        if pair:
            raise InputError(
                ErrorCode.ALTERED_IDS,
                "The {id_type} id {value!r} in {source} does not match {other_value!r} in "
                "{other_source}, but differs from it only as spreadsheets reformat ids. {hint}",
                id_type=id_type,
                value=pair[0],
                source=table.source_name,
                other_value=pair[1],
                other_source=other.source_name,
                hint=_EXPORT_HINT,
            )


def _is_full_match(text: Column, pattern: str) -> Column:
    return text.rlike(f"^(?:{pattern})$")


def _classify_form() -> Column:
    """Return the form of `id`: exponent, truncated, padded, other, long, or null if ordinary."""
    id_column = F.col("id")
    suspect_form = (
        F.when(_is_full_match(id_column, _EXPONENT), "exponent")
        .when(_is_full_match(id_column, _TRUNCATED_INTEGER), "truncated")
        .when(_is_full_match(id_column, _PADDED_NUMBER), "padded")
        .otherwise("other")
    )
    long_id = F.when((id_column < ":") & (F.octet_length(id_column) > 15), id_column)
    return F.when(is_suspect(id_column), suspect_form).when(
        _is_full_match(long_id, _LONG_INTEGER), "long"
    )


def _profile_ids(ids: DataFrame) -> set[tuple[str | None, int]]:
    """Return the distinct pairs of an id's form and its length."""
    length = F.least(F.octet_length("id"), F.lit(_MAX_PROFILED_LENGTH))
    profile = ids.select(_classify_form().alias("form"), length.alias("length")).distinct()
    return {(row.form, row.length) for row in collect_checked(profile)}


def _normalize_id(text: Column) -> Column:
    """Return a key that an id shares with each form that a spreadsheet gives it."""
    number = F.regexp_replace(text, r"^\+?0*([0-9])", "$1")
    number = F.regexp_replace(F.regexp_replace(number, r"(\.[0-9]*?)0+$", "$1"), r"\.$|,", "")
    month_name = F.lower(F.regexp_extract(text, f"({MONTH})", 1))
    month = F.when(month_name != "", (F.position(month_name, F.lit(MONTHS)) + 2) / 3).cast("int")
    # Locales order a date's fields differently, and may drop its century.
    fields = F.concat_ws("-", F.regexp_replace(text, "[^0-9]+", "-"), month.cast("string"))
    fields = F.regexp_extract_all(fields, F.lit("(?:19|20)?0*([0-9]{1,2})"), 1)
    time = F.regexp_replace(F.regexp_replace(text, "(:00)?( AM)?$", ""), "(^|:)0([0-9])", "$1$2")
    return (
        F.when(
            _is_full_match(text, _LONG_INTEGER),
            F.concat_ws("e", text.substr(1, 15), F.length(text).cast("string")),
        )
        .when(_is_full_match(text, rf"[-+]?[0-9]+(?:\.[0-9]+)?|{_GROUPED_INTEGER}"), number)
        .when(
            _is_full_match(text, _DATE),
            F.concat(F.lit("\0"), F.array_join(F.sort_array(fields), "-")),
        )
        .when(_is_full_match(text, _TIME), time)
        .when(_is_full_match(text, "(?i:true|false)"), F.lower(text))
        .otherwise(text)
    )


def _find_altered_pair(
    ids: DataFrame, other_ids: DataFrame, forms: Collection[str]
) -> tuple[str, str] | None:
    """Return an id of one of `forms` and its counterpart, where neither has an exact match."""
    key = _normalize_id(F.regexp_replace("id", "^'", "")).alias("key")
    suspects = ids.where(_classify_form().isin(*forms)).distinct()
    is_iso_date = _is_full_match(F.col("id"), _ISO_DATE)
    serial = F.datediff(F.try_to_timestamp("id").cast("date"), F.lit(date(1899, 12, 30)))
    dates = suspects.where(is_iso_date).select("scope", "id", serial.cast("string").alias("key"))
    suspects = union_all([suspects.where(~is_iso_date).select("scope", "id", key), dates])
    counterparts = other_ids.select("scope", F.col("id").alias("other_id"), key)
    candidates = suspects.join(counterparts, ["scope", "key"])
    # Two different ids that are both local dates are distinct dates, not one reformatted date.
    is_local_date = _is_full_match(F.col("id"), _LOCAL_DATE)
    is_other_local_date = _is_full_match(F.col("other_id"), _LOCAL_DATE)
    are_local_dates = is_local_date & is_other_local_date
    candidates = candidates.where(~are_local_dates | (F.col("id") == F.col("other_id")))
    groups = candidates.groupBy("scope", "id").agg(
        F.min("other_id").alias("other_id"),
        F.max((F.col("id") == F.col("other_id")).cast("int")).alias("has_match"),
    )
    # Most suspects have an exact match. Dropping them here keeps the joins below small.
    pairs = groups.where(F.col("has_match") == 0).select("scope", "id", "other_id")
    # The first join drops a counterpart that has an exact match. The second drops an ISO date
    # that has one, which `has_match` misses because such a date's key is its serial number.
    for table, column in ((ids, "other_id"), (other_ids, "id")):
        present = table.select("scope", F.col("id").alias(column), F.lit(1).alias("has_match"))
        pairs = pairs.join(present, ["scope", column], "left").where("has_match IS NULL")
        pairs = pairs.drop("has_match")
    rows = pairs.orderBy("scope", "id").select("id", "other_id").take(1)
    return (rows[0][0], rows[0][1]) if rows else None


def _raise_exponent_error(table: IdTable, other: IdTable, id_type: str) -> NoReturn:
    """Raise for an id in exponent notation. It has lost digits, even if `other` has it too."""
    exponents = table.frame.where(_is_full_match(F.col("id"), _EXPONENT))
    scope, altered_id = exponents.orderBy("scope", "id").select("scope", "id").take(1)[0]
    value = float(altered_id.replace(",", "."))
    integer = F.when(_is_full_match(F.col("id"), "[0-9]+"), F.col("id")).cast("double")
    error = F.abs(integer - value)
    nearby = other.frame.where((F.col("scope") == scope) & (error <= abs(value) / 100))
    closest_rows = nearby.orderBy(error, "id").take(1)
    original_hint: Message | str = ""
    if closest_rows:
        original_hint = Message(
            " The original may be {value!r} in {source}.",
            value=closest_rows[0].id,
            source=other.source_name,
        )
    raise InputError(
        ErrorCode.ALTERED_IDS,
        "{source}: the {id_type} id {value!r} is a number that a spreadsheet has "
        "rounded.{original_hint} {hint}",
        source=table.source_name,
        id_type=id_type,
        value=altered_id,
        original_hint=original_hint,
        hint=_EXPORT_HINT,
    )
