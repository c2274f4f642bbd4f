"""Records, errors, hashes and redaction: what every other package builds on."""
