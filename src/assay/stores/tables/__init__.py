"""The score store as tables: one set of rows and queries for every database."""
