"""Ranking a run and joining it to the judgments.

`spec` defines the output, `sql` and `arrow` are two backends that produce it, and `backend` and
`windows` choose between them.
"""

from irspark.ranking.backend import Ranker, rank_all_documents

__all__ = ["Ranker", "rank_all_documents"]
