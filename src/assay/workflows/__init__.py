"""The use cases that the command line, pytest, the service and Python all share."""
