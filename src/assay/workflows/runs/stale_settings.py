"""Finds the variables and local settings that are not as the branch, or its baseline, had them."""

import os
import re
from collections.abc import Iterator

from assay.core.git import is_ignored
from assay.core.redaction import is_secret_name
from assay.workflows.baselines.variables import current_variables, named_variables
from assay.workflows.project.inventory import absent_variables
from assay.workflows.project.tree import LARGEST_SETTINGS
from assay.workflows.runs.footprint import IF_SHARED, IF_UNRELATED, Footprint

_MOST_SETTINGS = 100


def old_settings(seen: Footprint) -> Iterator[str]:
    """A variable or a local file still has a value that the branch replaced, and may win."""
    if files := [name for name in seen.edits if not name.endswith(".md")]:
        from assay.workflows.workers.branch_changes import words_of
        from assay.workflows.workers.changed_variables import replaced_settings, settings_in

        # The shell's own, such as USER, share their names with many an argument.
        words = words_of(b"\n".join(map(seen.new_text, files)))
        named = {*named_variables(), *map(os.fsdecode, words)}
        places = {"the environment": {k: v for k, v in current_variables().items() if k in named}}
        # Another program may read one of these unseen.
        dotenvs = {os.path.relpath(file, seen.top) for file in seen.project.root.glob(".env*")}
        for name in sorted(filter(seen.ignored_as, seen.used | dotenvs))[:_MOST_SETTINGS]:
            local = seen.top / name
            is_short = local.is_file() and local.stat().st_size < LARGEST_SETTINGS
            if is_short and not seen.is_shared(name):
                places[seen.shown(name)] = settings_in(local)
        for file, place, name in replaced_settings(files, seen.old_content, seen.new_text, places):
            yield (
                f"In {place}, {name} still has the value that this branch changed in "
                f"{seen.shown(file)}. Unset it, or give it the new one. {IF_UNRELATED}"
            )


def new_settings(seen: Footprint) -> Iterator[str]:
    """The code asks for a variable that was added to a template, and not to the local copy."""
    local = tuple(f"{name}." for name in seen.used if seen.ignored_as(name))
    if files := [name for name in seen.unread if name.startswith(local)]:
        from assay.workflows.workers.changed_variables import newly_assigned

        unset = [name for name in absent_variables() if not is_secret_name(name)]
        for file in files if unset else ():
            for name, value in newly_assigned(unset, seen.old_content(file), seen.new_text(file)):
                asking = b"\n".join(re.findall(rb".*%b.*" % os.fsencode(name), seen.own_text))
                if value.lower() not in asking.lower():  # Or it is the code's own default.
                    yield (
                        f"This branch's {seen.shown(file)} sets {name}, and this run asked for it "
                        f"in vain. Set it. {IF_UNRELATED}"
                    )


def lost_settings(seen: Footprint) -> Iterator[str]:
    """A stored run may have been a trial of some local setting, in a file that is now gone."""
    stored = seen.stored.experiment
    read = seen.read_by_baseline if seen.commit and stored.origin == "run" else {}
    for name, state in sorted(read.items()):
        file = seen.top / name
        is_settings = state.size < LARGEST_SETTINGS and not file.name.startswith(".env")
        is_lost = is_settings and not (file.exists() or seen.is_shared(name))
        if is_lost and is_ignored(file, seen.top) and not is_ignored(file.parent, seen.top):
            yield (
                f"Run {stored.run_id} read {seen.shown(name)}, which is gone. Run the eval on the "
                f"merge-base again. {IF_SHARED}"
            )
