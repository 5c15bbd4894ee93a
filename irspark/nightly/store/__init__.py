"""The append-only store of nightly results."""
