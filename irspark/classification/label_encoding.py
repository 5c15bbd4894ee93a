"""The Spark expressions that map the values of a classifier's table to class names.

A variant is a value formatted as text. Its key is that text with letter case, spacing and number
format normalised. Across the label and prediction columns, each key is one class, which is named
after the labels' variant. Within one column, two variants of a key, such as `a` and `A`, may be
two classes, so the user must decide with --spellings.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from irspark.datasets.numeric_strings import EXACT_INTEGER_LIMIT


@dataclass(frozen=True)
class LabelEncoding:
    """The classes of a table, and the expressions that map its values to their names."""

    # In display order. With a positive class, these are that class and the negative class.
    class_names: Sequence[str]
    class_count: int  # before the non-positive classes are merged into one
    is_multi_label: bool
    name_by_variant: Mapping[str, str]  # only the variants that differ from their class name
    positive_class: str | None = None
    warnings: Sequence[str] = ()
    missing_predictions: Sequence[str] = ()  # placeholders that count as a null prediction

    def is_prediction_missing(self, frame: DataFrame) -> Column:
        if isinstance(frame.schema["predicted"].dataType, T.ArrayType):
            return F.col("predicted").isNull()
        text = F.coalesce(cast_to_text(frame, "predicted"), F.lit(""))
        return text.isin("", *self.missing_predictions)

    def encode_column(self, frame: DataFrame, role: str) -> Column:
        """Return the array of the class names in the column `role`."""
        if self.positive_class is None:
            variants = cast_to_text_array(frame, role)
            return F.array_distinct(F.transform(variants, self._get_class_name))
        is_positive = self._get_class_name(cast_to_text(frame, role)) == self.positive_class
        return F.array(self.select_binary_class(is_positive))

    def is_positive(self, class_names: Column) -> Column:
        """Return whether an array from `encode_column` holds the positive class."""
        return class_names[0] == F.lit(self.positive_class)

    def select_binary_class(self, is_positive: Column) -> Column:
        """Return the name of the positive class where `is_positive`, and else the negative's."""
        return F.when(is_positive, self.class_names[0]).otherwise(self.class_names[1])

    def _get_class_name(self, variant: Column) -> Column:
        if not self.name_by_variant:
            return variant
        entries = [F.lit(text) for entry in self.name_by_variant.items() for text in entry]
        return F.coalesce(F.try_element_at(F.create_map(*entries), variant), variant)


def cast_to_text(frame: DataFrame, role: str) -> Column:
    """Return the column `role` as a string or an array of strings, identically on every engine."""
    data_type = frame.schema[role].dataType
    element_type = getattr(data_type, "elementType", data_type)

    def format_value(value: Column) -> Column:
        text = F.btrim(value.cast("string"), F.lit(" \t\r\n\u00a0"))
        if not isinstance(element_type, T.FloatType | T.DoubleType):
            return text
        integer = F.when((F.abs(value) < EXACT_INTEGER_LIMIT) & (value == F.rint(value)), value)
        return F.when(~F.isnan(value), F.coalesce(integer.cast("long").cast("string"), text))

    if isinstance(data_type, T.ArrayType):
        return F.transform(role, format_value)
    return format_value(F.col(role))


def cast_to_text_array(frame: DataFrame, role: str) -> Column:
    text = cast_to_text(frame, role)
    return text if isinstance(frame.schema[role].dataType, T.ArrayType) else F.array(text)
