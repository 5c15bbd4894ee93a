"""Statistics on plain numbers. Nothing here imports PySpark."""
