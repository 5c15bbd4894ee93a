"""Applying the configured checks, and deriving the verdict."""
