"""Options, their validation, and TOML files."""
