"""The command line."""

from irspark.cli.main import command, job

__all__ = ["command", "job"]
