"""Comparing an evaluation date with earlier ones."""
