"""Detecting qrels whose conflicting grades belong to different subtopics of a query."""

import re

from pyspark.sql import functions as F

from irspark.datasets.dataset import Qrels
from irspark.errors import Message
from irspark.sources.column_names import normalize_column_name

_SUBTOPIC_COLUMN_PATTERN = re.compile(
    r"iter(ation)?|q0|(sub(topic|query|question)|intent|aspect|facet|nugget)(id|no|num|number)?"
)


def build_subtopic_hint(qrels: Qrels, query: str, doc: str) -> Message | None:
    """Return a hint if a subtopic column has several values for the pair (`query`, `doc`).

    It replaces the usual hint, because a majority vote over subtopics would make most relevant
    documents irrelevant.
    """
    cast = qrels.fragments[0]
    for name in cast.fragment.columns:
        is_unused = name not in cast.roles.values() and qrels.has_column(name)
        if not (is_unused and _SUBTOPIC_COLUMN_PATTERN.fullmatch(normalize_column_name(name))):
            continue
        rows = qrels.read_columns(["query", "doc"], {"subtopic": name})
        pair_rows = rows.where((F.col("query") == query) & (F.col("doc") == doc))
        values = sorted(row[0] for row in pair_rows.select("subtopic").dropna().distinct().take(5))
        if len(values) > 1:
            location = "second field" if cast.fragment.is_trec else f"column {name!r}"
            hint = Message(
                "Its {location} has the values {values:quoted} for that pair, as in qrels by "
                "subtopic. There are no diversity measures, so keep one grade per pair.",
                location=location,
                values=values,
            )
            if cast.read_options.trec_first:
                return hint
            return Message(
                "{hint} To use each document's highest grade, give {option:raters=max}.", hint=hint
            )
    return None
