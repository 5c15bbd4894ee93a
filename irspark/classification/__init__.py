"""The evaluation pipeline for classifiers."""
