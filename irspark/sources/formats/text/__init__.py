"""Readers for TREC, CSV, JSON Lines and JSON text."""
