"""Precision and recall at every threshold, and selecting the best one."""
