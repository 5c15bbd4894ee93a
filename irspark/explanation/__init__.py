"""One query's ranking, with each document annotated."""
