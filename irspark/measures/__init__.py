"""Retrieval measures: their definitions, their names, and their evaluation in one aggregation."""

from irspark.measures import definitions  # noqa: F401  # Importing it registers the families.
from irspark.measures.parser import parse_measures
from irspark.measures.registry import FAMILIES, Measure

__all__ = ["FAMILIES", "Measure", "parse_measures"]
