"""The result classes, their manifest, and their storage in a result directory."""
