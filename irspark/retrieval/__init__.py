"""The evaluation pipeline for rankings."""
