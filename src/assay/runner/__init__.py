"""Runs trials: the target, then the evaluators, then the journal."""
