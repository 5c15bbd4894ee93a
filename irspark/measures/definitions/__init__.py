"""The measure families. Importing a module registers its families.

`irspark measures` prints the docstring of each family's function.
"""

from irspark.measures.definitions import counts, gain, incomplete, precision, ranked, user_models

__all__ = ["counts", "gain", "incomplete", "precision", "ranked", "user_models"]
