"""The service's own tables: keys, definitions, dataset items and runs."""
