"""The HTTP routes. Each parses, calls one org's stores or runs, and renders."""
