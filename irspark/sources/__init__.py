"""Reading a path, a table or an in-memory object as raw columns."""
