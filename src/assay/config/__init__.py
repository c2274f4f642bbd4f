"""A project: its folder and its `assay.toml`."""

from assay.config.project import Project, current_project, load_project, use_project

__all__ = ["Project", "current_project", "load_project", "use_project"]
