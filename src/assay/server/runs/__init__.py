"""Runs that the service carries out for its tenants, on the library's runner."""
