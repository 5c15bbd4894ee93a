"""The conventional column names for each role, and the rules for comparing column names."""

import re
from collections.abc import Sequence

from irspark.errors import ErrorCode, InputError, Message, format_suggestion


def normalize_column_name(name: str) -> str:
    """Return `name` in lower case, without whitespace, underscores or hyphens."""
    return re.sub(r"[\s_-]", "", name).lower()


def _parse_tiers(*tiers: str) -> list[set[str]]:
    """Parse each space-separated string of `tiers` into a set of normalised names."""
    return [{normalize_column_name(name) for name in tier.split()} for tier in tiers]


_QUERY_NAMES = "query_id qid topic_id question_id user_id"
_DOC_NAMES = (
    "doc_id docno document_id corpus_id item_id passage_id product_id pid "
    "doc_ids docnos document_ids corpus_ids item_ids passage_ids product_ids"
)
_FALLBACK_DOC_NAMES = "doc document item id docs documents items results retrieved recommendations"
# Tiers of names, by dataset role and column role. A name in a later tier takes the role only if
# no column matches an earlier tier.
ROLE_NAMES = {
    "qrels": {
        "query": _parse_tiers(_QUERY_NAMES, "query topic user", "question"),
        "doc": _parse_tiers(_DOC_NAMES, f"{_FALLBACK_DOC_NAMES} relevant_docs relevant_ids"),
        "grade": _parse_tiers(
            "relevance rel grade label rating judgment judgement grades labels ratings",
            "score scores",
        ),
    },
    "run": {
        "query": _parse_tiers(_QUERY_NAMES, "query topic user", "question"),
        "doc": _parse_tiers(_DOC_NAMES, _FALLBACK_DOC_NAMES),
        "score": _parse_tiers("score scores prediction similarity probability", "rating"),
        "rank": _parse_tiers("rank", "position"),
    },
    "queries": {
        "query": _parse_tiers(_QUERY_NAMES, "id topic user"),
        "text": _parse_tiers("text query_text", "query question"),
    },
    "table": {
        "label": _parse_tiers(
            "label labels y_true y true_label true_labels true_class truth ground_truth gold "
            "gold_label actual actual_label actual_class target class"
        ),
        "predicted": _parse_tiers(
            "predicted prediction predictions pred preds y_pred y_hat pred_label predicted_label "
            "predicted_labels predicted_class prediction_label"
        ),
        "score": _parse_tiers("score scores probability prob proba y_score y_prob y_proba logit"),
    },
}

_TIME_PATTERN = r"(\w*(date|day|time|timestamp|hour|week|month)|dt|ds|ts|\w+edat|when)(utc|ms)?"
# Columns that would explain why a log has duplicate documents for a query.
LOG_COLUMN_PATTERNS = {
    "system": r"\w*(system|model|ranker|variant|engine|algo|algorithm|method|retriever|experiment"
    r"|treatment|pipeline|version|run)(id|name|tag)?|tag|arm|(ab|test)(group|bucket|test)",
    "date": r"\w*(date|day)|dt|ds",
    "request": rf"\w*(request|req|impression|session|search|serp|trace|event|user)"
    rf"(id|uuid|key)?|{_TIME_PATTERN}",
}
# Columns of a table that has one row for each rater's judgment.
RATER_COLUMN_PATTERNS = {
    "rater": r"(rater|annotator|judge|assessor|worker|labell?er|reviewer|grader)(id|name)?"
    r"|(rat|judg|labell?|annotat|grad|review)edby",
    "time": rf"{_TIME_PATTERN}|(last)?(modified|updated)",
}


def list_matching_names(name: str, names: Sequence[str]) -> list[str]:
    """Return the `names` that equal `name`, or else those that equal it when normalised."""
    if name in names:
        return [candidate for candidate in names if candidate == name]
    normalized_name = normalize_column_name(name)
    return [candidate for candidate in names if normalize_column_name(candidate) == normalized_name]


def find_column(source_name: str, columns: Sequence[str], name: str, option: str | None) -> str:
    """Return the column that matches `name`. Raise InputError unless exactly one does.

    `option` is the keyword of the option that gave `name`, or None if no single option did.
    """
    matches = list_matching_names(name, columns)
    if len(matches) != 1:
        raise InputError(
            ErrorCode.AMBIGUOUS_COLUMN if matches else ErrorCode.MISSING_COLUMN,
            "{source}: {problem} {column!r}, which {origin} names. "
            "The columns are {columns:quoted}.{suggestion}",
            source=source_name,
            problem="several columns match" if matches else "there is no column",
            column=name,
            origin=Message("{option:{name}}", name=option) if option else "an option",
            columns=list(columns),
            suggestion=format_suggestion(name, columns),
        )
    return matches[0]


def is_lower_better(column: str) -> bool:
    """Return whether the name `column` denotes distances or ranks, for which lower is better."""
    pattern = r"(^| )(dist|distances?|(?<!page )(?<!reciprocal )rank|position)$"
    return re.search(pattern, split_words(column)) is not None


def split_words(column: str) -> str:
    """Return the words of a column name in lower case, separated by single spaces."""
    spaced_name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", column)
    return " ".join(re.findall(r"[^\W_]+", spaced_name.lower()))
