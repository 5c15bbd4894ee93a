"""Applying a user's SQL condition to a source."""
