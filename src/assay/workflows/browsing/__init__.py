"""Reads results for the pages: runs, their cases, what flipped, and what is left to label."""
