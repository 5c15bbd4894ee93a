"""The reference backend, which uses only DataFrame operations."""
