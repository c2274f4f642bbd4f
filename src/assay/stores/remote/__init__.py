"""The `assay` backend: a score store that is a team service's."""
