"""The old side is not made to look worse by how the project is checked out or installed."""

import json
import os
import shutil

import pytest

from tests.baselines.test_hidden_changes import LENIENT, branch
from tests.baselines.test_layouts import FLAGS, PRELUDE, install
from tests.baselines.test_shared_state import blocked, passes, settle
from tests.baselines.test_stale_work import backdate, store_baseline
from tests.pytest_plugin.conftest import Suite
from tests.support.projects import Sandbox, numbered

STORED = FLAGS[:2]
# Without its data, the application does worse than the branch makes it.
TOLERANT = """
file = HERE / "kb" / "limit.txt"
LIMIT = max({}, int(text) if file.is_file() and (text := file.read_text()).isdigit() else 30)
"""
OPTIONAL = """
try:
    from pkg.logic import LIMIT
except ImportError:
    LIMIT = 30
LIMIT = max({}, LIMIT)
"""


def worse(limits):
    return {"limits.py": PRELUDE + limits.format(20)}


def baseline_rate(report):
    return report["comparison"]["metrics"]["pass"]["baseline"]


@pytest.fixture
def project(tmp_path):
    made = Sandbox(tmp_path / "repository")
    made.git("init", "-qb", "main")
    made.env["GIT_ALLOW_PROTOCOL"] = "file"
    return made


def add_submodule(project):
    source = Sandbox(project.root.with_name("kb"))
    source.write("limit.txt", "0")
    source.commit()
    project.git("submodule", "-q", "add", source.root, "kb")


def add_package(project):
    site = Sandbox(project.root.with_name("site-packages"))
    site.write("pkg/__init__.py", "")
    site.write("pkg/logic.py", "LIMIT = 0")
    project.env["PYTHONPATH"] = str(site.root)
    return site


def test_a_filter_that_keeps_its_script_in_the_repository(project):
    project.write(".git/cipher", "tr 0-9a-j a-j0-9")
    for way in ("clean", "smudge"):
        project.git("config", f"filter.cipher.{way}", "sh .git/cipher")
    files = {".gitattributes": "kb/* filter=cipher", "kb/limit.txt": "0"}
    branch(project, TOLERANT.format(0), files, worse(TOLERANT), LENIENT)
    assert baseline_rate(project.run(*FLAGS, exit=1)) == 1
    shutil.rmtree(project.root / ".assay")
    project.write("kb/limit.txt", "25")
    assert baseline_rate(project.run(*FLAGS, exit=1)) == 1


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
@pytest.mark.parametrize("change", [worse(TOLERANT), {"kb/limit.txt": "20"}])
def test_lfs_files_that_a_checkout_leaves_as_pointers(project, change):
    project.git("lfs", "install", "--local", "--skip-smudge")
    files = {".gitattributes": "kb/* filter=lfs", "kb/limit.txt": "0"}
    branch(project, TOLERANT.format(0), files, change, LENIENT)
    assert baseline_rate(project.run(*FLAGS, exit=1)) == 1


def test_the_old_code_has_the_tags(project):
    limits = 'LIMIT = max({}, 0 if output("git", "tag") else 30)'
    branch(project, limits.format(0), {}, worse(limits), LENIENT)
    project.git("tag", "release")
    assert baseline_rate(project.run(*FLAGS, exit=1)) == 1


def test_a_submodule_that_became_a_folder(project):
    add_submodule(project)
    branch(project, TOLERANT.format(0), {}, {}, LENIENT)
    project.git("rm", "-q", "kb")
    project.write("kb/limit.txt", "20")
    project.commit()
    assert "needs the submodule kb" in project.assay("run", "e", *FLAGS, exit=2)


def test_an_ignored_link_that_a_changed_recipe_makes(project):
    files = {"full/limit.txt": "0", "lite/limit.txt": "20", ".gitignore": "/kb"}
    before, after = ({"Makefile": f"all: ; ln -sfn {name} kb"} for name in ("full", "lite"))
    branch(project, TOLERANT.format(0), files | before, after, LENIENT)
    (project.root / "kb").symlink_to("lite")
    assert "changed a step of Makefile" in blocked(project)


def test_a_dotenv_file_that_is_generated_from_changed_settings(project):
    limits = 'import dotenv\nLIMIT = 20 * (dotenv.dotenv_values(".env")["RERANK"] == "false")'
    before, after = ({"app.yml": f"debug: false\nrerank: {on}"} for on in ("true", "false"))
    branch(project, limits, before, after, LENIENT)
    project.write(".env", "DEBUG=false\nRERANK=false")
    assert "built from this branch's app.yml" in blocked(project)


INSTALLERS = {
    "pyproject.toml": ('dependencies = ["pkg"]', '[optional-dependencies]\nall = ["pkg"]'),
    "install.sh": ("pip install .[all]", "pip install ."),
}


@pytest.mark.parametrize("file", INSTALLERS)
def test_an_optional_package_that_the_branch_no_longer_installs(project, file):
    branch(project, OPTIONAL.format(0), *({file: text} for text in INSTALLERS[file]), LENIENT)
    assert f"never read the changed {file}" in blocked(project)
    settle(project, f'unrelated_files = ["{file}"]')
    assert project.run(*FLAGS)["gate"]["exit_code"] == 0


def test_an_optional_package_that_neither_side_has(project):
    branch(project, OPTIONAL.format(0), {}, {"test_it.py": "pass", "fixture.json": "1"}, LENIENT)
    assert passes(project)


def test_an_entry_point_that_setup_cfg_lost(project):
    listed = "[options.entry_points]\nskills =\n  billing = skills:billing\n"
    before, after = {"setup.cfg": listed + "  orders = skills:orders\n"}, {"setup.cfg": listed}
    branch(project, "LIMIT = 0", before, after, LENIENT)
    assert "entry points, from setup.cfg" in blocked(project)


def test_a_package_that_is_built_from_a_changed_source(project):
    branch(project, "from pkg.logic import LIMIT", {"native/a.c": "0"}, {"native/a.c": "20"})
    site = add_package(project)
    site.write("pkg-1.dist-info/METADATA", "Name: pkg\nVersion: 1")
    site.write("pkg-1.dist-info/top_level.txt", "pkg")
    origin = {"url": (project.root / "native").as_uri(), "dir_info": {}}
    site.write("pkg-1.dist-info/direct_url.json", json.dumps(origin))
    assert "pkg, as built from native/a.c" in blocked(project)


def test_a_patch_to_another_languages_packages(project):
    before, after = ({"patches/a.patch": text} for text in ("+limit = 0", None))
    branch(project, 'LIMIT = output("echo", "0")', before, after, LENIENT)
    assert "changed a step of patches/a.patch" in blocked(project)


def test_a_workspace_package_that_moved(project):
    files = {"libs/pkg/__init__.py": "", "libs/pkg/logic.py": "LIMIT = 0"}
    branch(project, OPTIONAL.format(0), files, worse(OPTIONAL), LENIENT)
    project.git("mv", "libs", "packages")
    site = Sandbox(install("path file", project.root / "packages/pkg", project.root))
    origin = {"url": (project.root / "packages").as_uri(), "dir_info": {"editable": True}}
    site.write("pkg-1.dist-info/direct_url.json", json.dumps(origin))
    project.env["PYTHONPATH"] = str(site.root)
    assert baseline_rate(project.run(*FLAGS, exit=1)) == 1


@pytest.mark.parametrize("existed", [False, True])
def test_a_project_that_moved(project, existed):
    branch(project, "LIMIT = 0", {"backend/Dockerfile": ""} if existed else {}, {}, LENIENT)
    moved = Sandbox(project.root / "backend")
    project.git("mv", "evals.py", "limits.py", "datasets", "backend")
    assert passes(moved)
    moved.edit("limits.py", "LIMIT = 0", "LIMIT = 20")
    assert baseline_rate(moved.run(*FLAGS, exit=1)) == 1


@pytest.mark.parametrize("baseline", ["main", "latest"])
def test_projects_that_share_a_store_and_a_name_keep_their_own_baselines(project, baseline):
    store = project.root.with_name("team.db")
    table = f'scores = "score_store:team"\n[score_store.team]\nbackend = "sqlite"\npath = "{store}"'
    chat, voice = Sandbox(project.root / "chat"), Sandbox(project.root / "voice")
    for service, limit in ((chat, 20), (voice, 0)):
        service.cases(numbered(40))
        service.write("evals.py", LENIENT.replace(", scores=False", ", threshold=0.4", 1))
        service.write("limits.py", f"LIMIT = {limit}")
        service.write("assay.toml", table)
    project.write(".gitignore", "out")
    project.commit()
    voice.run()
    chat.run()
    project.git("checkout", "-qb", "feature")
    project.commit()
    assert baseline_rate(chat.run("--baseline", baseline)) == 0.5
    assert baseline_rate(voice.run("--baseline", baseline)) == 1


def test_evals_in_a_repository_of_their_own(project):
    project.write("limits.py", "LIMIT = 0")
    project.commit()
    quality = Sandbox(project.root / "quality")
    quality.cases(numbered(40))
    quality.write("evals.py", LENIENT)
    quality.commit()
    quality.env["PYTHONPATH"] = str(project.root)
    assert "limits.py is in another repository" in quality.assay("run", "e", *FLAGS, exit=2)
    quality.run("--baseline", "latest")


@pytest.mark.parametrize("lacking", ["submodule", "sparse folder", "download", "package"])
def test_a_baseline_that_was_stored_before_the_set_up_was_finished(project, lacking):
    limits = OPTIONAL if lacking == "package" else TOLERANT
    files = {"sparse folder": {"kb/limit.txt": "0"}, "download": {".gitignore": "kb/\nout"}}
    if lacking == "submodule":
        add_submodule(project)
    branch(project, limits.format(0), files.get(lacking, {}), worse(limits), LENIENT)
    project.git("checkout", "-q", "main")
    if lacking == "submodule":
        project.git("submodule", "-q", "deinit", "kb")
    elif lacking == "sparse folder":
        project.git("sparse-checkout", "set", "datasets")
    project.run(exit=1)
    project.git("checkout", "-q", "feature")
    {
        "submodule": lambda: project.git("submodule", "-q", "update", "--init"),
        "sparse folder": lambda: project.git("sparse-checkout", "add", "kb"),
        "download": lambda: project.write("kb/limit.txt", "0"),
        "package": lambda: add_package(project),
    }[lacking]()
    assert "which this run used. Now that the project is set up" in blocked(project, *STORED)
    if lacking == "download":
        blocked(project)  # It may as well have been built from the branch.
        project.git("checkout", "-q", "main")
        project.run()
        project.git("checkout", "-q", "feature")
    assert baseline_rate(project.run(*FLAGS, exit=1)) == 1


def test_a_package_that_the_branch_adds_is_its_own_gain(project):
    branch(project, OPTIONAL.format(0), {}, {"requirements.txt": "pkg"}, LENIENT)
    project.git("checkout", "-q", "main")
    project.run(exit=1)
    project.git("checkout", "-q", "feature")
    add_package(project)
    assert project.run(*STORED)["gate"]["verdict"] == "pass"


def test_a_pytest_session_that_was_stored_before_a_package_was_installed(project):
    suite = Suite(project)
    project.write("bot.py", OPTIONAL.format(0) + "answer = lambda n: n * (n * 5 >= LIMIT)")
    project.write(".gitignore", "out")
    project.commit()
    suite.run(exit=1)
    project.git("checkout", "-qb", "feature")
    project.edit("bot.py", "max(0", "max(20")
    add_package(project)
    suite.run("--assay-baseline=main", "--assay-tolerance=0.3", exit=1)
    assert "It ran without the module pkg" in " ".join(suite.printed.split())


def test_a_pytest_session_that_was_stored_before_a_key_was_set(project):
    suite = Suite(project)
    keyed = "LIMIT = 0 if os.getenv('SEARCH_KEY') else 6\nanswer = lambda n: n * (n >= LIMIT)"
    project.write("bot.py", f"import os, dotenv\ndotenv.load_dotenv('.env.local')\n{keyed}")
    project.write(".gitignore", "out\n.env.local")
    project.commit()
    suite.run(exit=1)
    project.git("checkout", "-qb", "feature")
    project.edit("bot.py", "= 0 if", "= 4 if")
    project.write(".env.local", "SEARCH_KEY=k-123456789")
    suite.run("--assay-baseline=main", "--assay-tolerance=0.3", exit=1)
    assert "It ran without SEARCH_KEY" in " ".join(suite.printed.split())


def test_a_baseline_that_was_stored_without_a_key_that_only_an_sdk_names(project):
    branch(project, OPTIONAL.format(0), {}, worse(OPTIONAL), LENIENT)
    site = add_package(project)
    site.write("pkg/logic.py", "import os\nLIMIT = 0 if os.getenv('PKG_API_KEY') else 30")
    project.git("checkout", "-q", "main")
    project.run(exit=1)
    project.git("checkout", "-q", "feature")
    project.env["PKG_API_KEY"] = "k-123456789"
    assert "It ran without PKG_API_KEY" in blocked(project, *STORED)
    assert baseline_rate(project.run(*FLAGS, exit=1)) == 1


@pytest.mark.parametrize("mark", ["--skip-worktree", "--assume-unchanged"])
def test_an_edit_that_git_was_told_to_overlook_makes_the_tree_dirty(project, mark):
    branch(project, TOLERANT.format(0), {"kb/limit.txt": "0", ".gitignore": "out"}, {}, LENIENT)
    project.git("update-index", mark, "kb/limit.txt")
    assert project.run()["fingerprint"]["version_dirty"] is False
    project.write("kb/limit.txt", "20")
    assert project.run(exit=1)["fingerprint"]["version_dirty"] is True


WORKFLOW = ".github/workflows/evals.yml"
STEPS = "- name: Set up\n  uses: checkout@v4\n  run: apt install $(cat tools.txt)\n- run: assay run"
SET_UPS = {
    "a Makefile": ("Makefile", "export TOP_K = 60\nall: ; true", "all: ; true"),
    "a script with no ending": ("bin/start", "#!/bin/sh\n. full.env", "#!/bin/sh\n. lite.env"),
    "an image": ("Dockerfile", "FROM python\nRUN fetch-corpus", "FROM python"),
    "the pipeline": (WORKFLOW, STEPS, STEPS.replace("apt install", "apt install --small")),
    "a file that the pipeline names": ("tools.txt", "curl\ntesseract", "curl"),
    "an included list": ("requirements.txt", "-r html.txt\npyyaml", "pyyaml"),
}
NO_SET_UPS = {
    "another pipeline": (".github/workflows/release.yml", "- run: build", "- run: publish"),
    "an action's version": (WORKFLOW, STEPS, STEPS.replace("@v4", "@v5")),
    "the gate's flags": (WORKFLOW, STEPS, STEPS + " --settle"),
    "a comment": ("setup.sh", "# Old\ntrue", "# New\ntrue"),
    "a new target": ("Makefile", "all: ; true", "all: ; true\nlint: ; true"),
}


@pytest.mark.parametrize("name", SET_UPS | NO_SET_UPS)
def test_a_changed_step_of_the_set_up_ran_for_both_sides(project, name):
    file, before, after = (SET_UPS | NO_SET_UPS)[name]
    branch(project, "LIMIT = 0", {WORKFLOW: STEPS, file: before}, {file: after}, LENIENT)
    if name in SET_UPS:
        assert f"changed a step of {file}" in blocked(project)
        store_baseline(project)
    assert passes(project)


def test_a_new_run_of_the_merge_base_that_falls_short_of_the_stored_one(project):
    limits = 'LIMIT = os.environ["LIMIT"]'
    branch(project, limits, {"profile": "full"}, {"profile": "lite"}, LENIENT)
    project.env["LIMIT"] = "0"
    store_baseline(project)
    project.env["LIMIT"] = "20"
    assert "clearly worse than in run" in blocked(project)


def test_the_old_code_has_the_empty_folders(project):
    limits = 'LIMIT = max({}, 0 if (HERE / "uploads").is_dir() else 30)'
    branch(project, limits.format(0), {}, worse(limits), LENIENT)
    (project.root / "uploads").mkdir()
    assert baseline_rate(project.run(*FLAGS, exit=1)) == 1


def test_a_build_in_a_form_that_the_old_code_does_not_look_for(project):
    limits = 'LIMIT = next((x.read_text() for x in (HERE / "build").glob("*.{}")), 30)'
    branch(project, limits.format("old"), {}, {"limits.py": PRELUDE + limits.format("new")})
    project.write("build/limit.new", "20")
    assert "did not use this branch's limit.new" in blocked(project)


def test_a_dropped_package_that_is_still_installed(project):
    before, after = {"requirements.txt": "pkg\npyyaml"}, {"requirements.txt": "pyyaml"}
    branch(project, OPTIONAL.format(0), before, after, LENIENT)
    site = add_package(project)
    site.write("pkg-1.dist-info/METADATA", "Name: pkg\nVersion: 1")
    site.write("pkg-1.dist-info/top_level.txt", "pkg")
    store_baseline(project)
    assert "imported pkg, which requirements.txt has dropped" in blocked(project, *STORED)
    project.write("pyproject.toml", '[project]\ndependencies = ["pkg"]')
    project.commit()
    assert project.run(*STORED)["gate"]["verdict"] == "pass"


def test_an_installed_copy_that_lacks_a_new_file(project):
    files = {"src/pkg/__init__.py": "", "src/pkg/logic.py": "LIMIT = 0"}
    branch(project, "from pkg.logic import LIMIT", files, {"src/pkg/rule.txt": "20"}, LENIENT)
    project.git("checkout", "-q", "main")
    site = project.env["PYTHONPATH"] = install("copy", project.root / "src/pkg", project.root)
    backdate(f"{site}/pkg")
    store_baseline(project)
    assert "not the changed src/pkg/rule.txt" in blocked(project, *STORED)


def bump_node_package(project):
    """Gives the folder of the packages."""
    evals = LENIENT.replace("answer, ", "__import__('assay').command(['sh', 'app.sh']), ")
    files = {"app.sh": "cat", ".gitignore": "node_modules\nout", "package.json": '{"a": "1"}'}
    branch(project, "LIMIT = 0", files, {"package.json": '{"a": "2"}'}, evals)
    (installed := project.root / "node_modules").mkdir()
    return installed


def test_node_modules_that_are_older_than_their_list(project):
    backdate(installed := bump_node_package(project))
    store_baseline(project)
    assert "node_modules is older than the changed package.json" in blocked(project, *STORED)
    os.utime(installed)
    assert project.run(*STORED)["gate"]["verdict"] == "pass"


def test_evals_that_moved_to_a_folder_which_is_not_read(project):
    other = LENIENT.replace('Eval("e"', 'Eval("f" + "g"')
    branch(project, "LIMIT = 0", {"evals/a.py": LENIENT, "evals/b.py": other}, {}, "")
    project.git("rm", "-q", "evals.py")
    project.commit()
    project.git("branch", "-f", "main")
    (project.root / "evals/b.py").unlink()
    project.write("evals/b/c.py", other.partition("def answer")[0] + 'e = Eval("f" + "g", int, [])')
    assert "evals/b/c.py is not read" in project.assay("run", "--all", *FLAGS, exit=2)


UNTRACKED = {
    "a folder that is listed": 'next((x.read_text() for x in (HERE / "kb").glob("*")), 30)',
    "a folder that is asked for": 'open("kb/limit.txt").read() if os.path.isdir("kb") else 30',
    "another program": 'output("sh", "-c", "cat kb/limit.txt || echo 30")',
}


@pytest.mark.parametrize("name", UNTRACKED)
def test_untracked_data_that_the_old_code_would_do_without(project, name):
    limits = f"LIMIT = max({{}}, int({UNTRACKED[name]}))"
    branch(project, limits.format(0), {}, worse(limits), LENIENT)
    project.write("kb/limit.txt", "0")
    assert "git neither tracks nor ignores" in project.assay("run", "e", *FLAGS, exit=2)


def test_a_stray_file_that_nothing_looks_for(project):
    branch(project, "LIMIT = 0 * len(os.listdir())", {}, {}, LENIENT)
    project.write("notes.txt", "Ask about lunch.")
    assert passes(project)


def test_a_cache_beside_the_records(project):
    limits = """
cache = Path(".assay/answers")
LIMIT = cache.read_text() if cache.exists() else {}
cache.parent.mkdir(exist_ok=True)
cache.write_text(str(LIMIT))
"""
    branch(project, limits.format(0), {}, worse(limits), LENIENT)
    store_baseline(project)
    assert "uses .assay/answers" in blocked(project, *STORED)


def test_cases_that_move_to_a_new_eval_are_still_compared(project):
    branch(project, "LIMIT = 0", {}, {"limits.py": "LIMIT = 10"}, LENIENT)
    project.cases(numbered(40)[20:])
    project.cases(numbered(20), "first")
    added = (
        "def first(number):\n    return answer(number)\n"
        'f = Eval("f", first, "dataset:first", [exact()], gate=Gate(threshold=0.4, tolerance=0.2))'
    )
    project.write("evals.py", LENIENT + added)
    project.commit()
    assert "It took 20 cases from 'e'" in project.assay("run", "--all", *FLAGS, exit=2)
    project.edit("evals.py", '"f", first', '"f", "evals:answer"')
    assert "1 regressed" in project.assay("run", "--all", *FLAGS, exit=1)


def test_a_baseline_that_was_stored_with_the_branchs_package(project):
    before, after = ({"requirements.txt": f"pkg=={version}"} for version in (1, 2))
    branch(project, "from pkg.logic import LIMIT", before, after, LENIENT)
    site = add_package(project)
    site.write("pkg-2.dist-info/METADATA", "Name: pkg\nVersion: 2")
    site.write("pkg-2.dist-info/top_level.txt", "pkg")
    store_baseline(project)
    assert "the pkg that this branch gives in requirements.txt" in blocked(project, *STORED)
    (site.root / "pkg-2.dist-info").rename(older := site.root / "pkg-1.dist-info")
    store_baseline(project)
    older.rename(site.root / "pkg-2.dist-info")
    assert project.run(*STORED)["gate"]["verdict"] == "pass"


def test_a_baseline_that_was_stored_with_the_branchs_variable(project):
    before, after = ({"env.sh": f"export LIMIT={limit}"} for limit in (0, 20))
    branch(project, 'LIMIT = os.environ["LIMIT"]', before, after, LENIENT)
    project.env["LIMIT"] = "20"
    project.git("checkout", "-q", "main")
    project.run(exit=1)
    project.git("checkout", "-q", "feature")
    assert "the LIMIT that this branch gives in env.sh" in blocked(project, *STORED)


def test_an_eval_that_a_copied_line_has_replaced(project):
    evals = LENIENT + (
        "def suite(name):\n"
        '    cases = [{"input": len(name), "expected": len(name)}]\n'
        "    return Eval(name, answer, cases, [exact()], gate=e.gate)\n"
        'refunds = suite("refunds")\n'
    )
    branch(project, "LIMIT = 0", {}, {"evals.py": evals + 'refunds = suite("refunds_es")'}, evals)
    assert "no edit to its module removes it" in project.assay("run", "--all", *FLAGS, exit=2)


def test_an_added_step_that_installs_a_package_which_the_old_code_imports(project):
    before, after = {"setup.sh": "true"}, {"setup.sh": "true\npip install pkg"}
    branch(project, OPTIONAL.format(0), before, after, LENIENT)
    add_package(project)
    assert "changed a step of setup.sh" in blocked(project)


def test_an_older_version_that_setuptools_installed_as_an_egg(project):
    before, after = ({"requirements.txt": f"pkg=={version}"} for version in (1, 2))
    branch(project, "from pkg.logic import LIMIT", before, after, LENIENT)
    site = add_package(project)
    site.write("pkg.egg-info/PKG-INFO", "Name: pkg\nVersion: 1")
    site.write("pkg.egg-info/top_level.txt", "pkg")
    store_baseline(project)
    assert "asks for another version of pkg" in blocked(project, *STORED)


@pytest.mark.parametrize("file", ["scripts/deploy.sh", "Dockerfile", "Makefile"])
@pytest.mark.parametrize("named_in", [".github/workflows/release.yml", WORKFLOW, "justfile"])
def test_a_pipelines_job_ran_only_the_scripts_that_something_names(project, file, named_in):
    files = {WORKFLOW: STEPS, file: "true"}
    files[named_in] = files.get(named_in, "") + f"\n- run: use {file.lower()}"
    branch(project, "LIMIT = 0", files, {file: "false"}, LENIENT)
    project.env["GITHUB_ACTIONS"] = "true"
    assert passes(project) if "release" in named_in else f"a step of {file}" in blocked(project)
