"""Renderers of a gate result, the dict that `nightly.job.describe_gate_result` returns.

For a date with no result, the dict has only the keys `date`, `verdict` and `passed`.
"""
