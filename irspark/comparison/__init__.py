"""Paired significance tests between runs, and their verdicts."""
