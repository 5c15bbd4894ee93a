"""Example column values, for the error raised when a filter selects no rows."""

from collections.abc import Mapping, Sequence

from irspark.errors import quote_values

_MAX_EXAMPLES = 5


def format_examples(values_by_column: Mapping[str, Sequence[object]]) -> str:
    """Return a sentence for each column, with its first few distinct non-null values."""
    sentences = []
    for name, values in values_by_column.items():
        examples = list(dict.fromkeys(str(value) for value in values if value is not None))
        if examples:
            sentences.append(f"{name} has values such as {quote_values(examples[:_MAX_EXAMPLES])}.")
        else:
            sentences.append(f"{name} is null in the first rows.")
    return " ".join(sentences)
