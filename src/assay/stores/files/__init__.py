"""The default backend: JSONL files, with an index that can always be rebuilt from them."""
