"""What `assay.toml` may hold."""

from typing import Any

from msgspec import Struct


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    evals: list[str] | str = "evals"
    scores: str | None = None
    shared_services: list[str] = []
    shared_files: list[str] = []
    unrelated_files: list[str] = []
    programs_without_models: list[str] = []
    llm: dict[str, dict[str, Any]] = {}
    score_store: dict[str, dict[str, Any]] = {}
