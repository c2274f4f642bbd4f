"""Runs a generated pipeline as its forge would: its conditions, shell steps and caches."""

import json
import os
import re
import shutil
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import yaml

from tests.support.forking import FOR_COMMANDS

FILES = {"github": ".github/workflows/assay.yml", "gitlab": ".gitlab-ci.yml"}
TOKEN = "comment-token"
BOT = {"id": 7, "login": "github-actions[bot]"}
_NOT_INHERITED = ("CI_", "GIT", "UV_", "VIRTUAL_ENV", "OPENAI_", "ANTHROPIC_", "AZURE_")


def environment(**variables):
    """This interpreter's `assay` on the path, and no settings of the surrounding CI or git."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
    path = FOR_COMMANDS.before(f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    own = {"PATH": path, "GIT_CONFIG_GLOBAL": os.devnull, "no_proxy": "127.0.0.1"}
    return inherited | own | variables


def shell(folder, *command, **variables):
    return subprocess.run(
        command, cwd=folder, env=environment(**variables), capture_output=True, text=True
    )


def bash(folder, script, variables):
    return shell(folder, "bash", "-eo", "pipefail", "-c", script, **variables)


def git(folder, *arguments):
    done = shell(
        folder, "git", "-c", "user.name=T", "-c", "user.email=t@example.invalid", *arguments
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def _evaluate(expression):
    """An expression of either forge, once its names and patterns have been replaced by values."""
    parts = re.split(r"""('[^']*'|"[^"]*")""", expression)
    for old, new in (("&&", " and "), (r"\|\|", " or "), ("!(?!=)", " not ")):
        parts[::2] = [re.sub(old, new, part) for part in parts[::2]]
    return eval("".join(parts).strip(), {"always": lambda: True, "cancelled": lambda: False})


class Forge:
    """Holds the repository `origin`, and gives each job a new clone and what it cached.

    An event is `change` (the branch `change`, against `target`), `push`, `schedule` or `accept`.
    """

    def __init__(self, origin, target="main", folder="."):
        self.origin, self.target, self.folder = origin, target, folder
        self.secrets, self.machine = {}, {}
        self.caches = []
        self._numbers = count(1)

    def check_out(self, event, merged=False):
        self.number = next(self._numbers)
        self.clone = self.origin.parent / f"job-{self.number}"
        git(self.origin.parent, "clone", "--no-checkout", self.origin, self.clone)
        on_branch = event in ("change", "queue")
        start = "change" if on_branch and not merged else self.target
        git(self.clone, "checkout", "--detach", f"origin/{start}")
        if on_branch and merged:
            git(self.clone, "merge", "--no-ff", "origin/change", "-m", "Merge")
        self.project = self.clone / self.folder
        return git(self.clone, "rev-parse", "HEAD")

    def save(self, path, key, scope=None):
        if (self.clone / path).exists():
            self.caches.insert(0, (scope, key, self.clone / path))

    def restore(self, path, matching):
        if (found := next(matching, None)) is not None:
            shutil.copytree(found, self.clone / path)

    @property
    def report(self):
        return (self.project / "assay-report" / "report.md").read_text()

    def outcome(self, name="replies"):
        files = (self.project / "assay-report").rglob("experiment.json")
        [run] = (run for file in files if (run := json.loads(file.read_text()))["eval"] == name)
        return run


class GitHub(Forge):
    EVENTS = {"change": "pull_request", "queue": "merge_group", "accept": "workflow_dispatch"}  # noqa: RUF012

    def run(self, event):
        """The Gate step's result. Steps that need the network are left out."""
        sha = self.check_out(event, merged=True)
        name, scope = self.EVENTS.get(event, event), event in ("change", "queue") and event
        workflow = self._workflow(self.clone)
        assert name in workflow[True]  # YAML reads the key `on` as true.
        self.context = {f"secrets.{key}": value for key, value in self.secrets.items()} | {
            "github.run_id": self.number,
            "github.run_attempt": 1,
            "github.event.merge_group.base_ref": f"refs/heads/{self.target}" * (event == "queue"),
            "inputs.accept": "true" * (event == "accept"),
        }
        output, self.summary = (self.origin.parent / f"{n}-{self.number}" for n in ("out", "sum"))
        output.touch()
        given = self.machine | {
            "GITHUB_EVENT_NAME": name,
            "GITHUB_SHA": sha,
            "GITHUB_BASE_REF": self.target * (event == "change"),
            "GITHUB_OUTPUT": str(output),
            "GITHUB_STEP_SUMMARY": str(self.summary),
        }
        results = {}
        for step in workflow["jobs"]["evals"]["steps"]:
            if step.get("name") in (None, "Install", "Comment"):
                continue
            if not self._value(step.get("if", "always()").strip("${} ")):
                continue
            if "run" in step:
                variables = given | self._filled(step.get("env", {})) | {"RETRY_SECONDS": "0"}
                done = results[step["name"]] = bash(self.project, step["run"], variables)
                assert done.returncode == 0 or step["name"] == "Gate", done.stderr
                for key, _, value in (row.partition("=") for row in output.read_text().split("\n")):
                    self.context[f"steps.plan.outputs.{key}"] = value
            else:
                self._cache(step["uses"], self._filled(step["with"]), scope)
        return results["Gate"]

    def _cache(self, action, given, scope):
        if "/save@" in action:
            return self.save(given["path"], given["key"], scope)
        # A job sees its own ref's caches, and then the default branch's.
        matching = (
            folder
            for visible in (scope, False)
            for prefix in (given["key"], *given["restore-keys"].split())
            for owner, key, folder in self.caches
            if owner == visible and key.startswith(prefix)
        )
        return self.restore(given["path"], matching)

    def _value(self, expression):
        names = r"\b[a-z]+(\.\w+)+"
        return _evaluate(re.sub(names, lambda m: repr(self.context.get(m[0], "")), expression))

    def _filled(self, values):
        def fill(text):
            return re.sub(r"\$\{\{(.*?)\}\}", lambda m: str(self._value(m[1])), text)

        return {name: fill(value) for name, value in values.items()}

    @staticmethod
    def _workflow(root):
        return yaml.safe_load((root / FILES["github"]).read_text())

    @classmethod
    def step(cls, root, name, **variables):
        job = cls._workflow(root)["jobs"]["evals"]
        [script] = (step["run"] for step in job["steps"] if step.get("name") == name)
        return bash(root / job["defaults"]["run"]["working-directory"], script, variables)

    @classmethod
    def comment(cls, root, api, token=TOKEN):
        given = {"GITHUB_API_URL": api.url, "GITHUB_REPOSITORY": "o/r", "PULL_REQUEST": "5"}
        return cls.step(root, "Comment", ASSAY_COMMENT_TOKEN=token, **given)


class GitLab(Forge):
    """A project that does not keep its branches' caches apart, so that only the keys do."""

    def run(self, event):
        sha = self.check_out(event)
        given = {"CI_DEFAULT_BRANCH": self.target, "CI_COMMIT_SHA": sha}
        given["CI_COMMIT_REF_SLUG"] = "change" if event == "change" else "main"
        if event == "change":
            given |= {
                "CI_PIPELINE_SOURCE": "merge_request_event",
                "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": self.target,
                "CI_MERGE_REQUEST_DIFF_BASE_SHA": git(
                    self.clone, "merge-base", "HEAD", f"origin/{self.target}"
                ),
            }
        else:
            given |= {"CI_COMMIT_BRANCH": self.target, "CI_PIPELINE_SOURCE": "push"}
        if event in ("schedule", "accept"):
            given["CI_PIPELINE_SOURCE"] = "schedule"
            given["CI_PIPELINE_SCHEDULE_DESCRIPTION"] = "Daily Assay run"
        jobs = self.pipeline(self.clone, given).values()
        [job] = (job for job in jobs if (job.get("when") == "manual") == (event == "accept"))
        variables = given | {k: _expanded(v, given) for k, v in job["variables"].items()}
        caches = job["cache"] if isinstance(job["cache"], list) else [job["cache"]]
        for cache in (cache for cache in caches if cache.get("policy") != "push"):
            keys = [
                _expanded(k, variables) for k in (cache["key"], *cache.get("fallback_keys", ()))
            ]
            matching = (f for key in keys for _, name, f in self.caches if name == key)
            self.restore(cache["paths"][0], matching)
        variables |= self.secrets | self.machine | {"RETRY_SECONDS": "0"}
        done = bash(self.clone, "\n".join(['cd "$PROJECT_FOLDER"', *job["script"]]), variables)
        for cache in caches:
            if done.returncode == 0 or cache.get("when") == "always":
                self.save(cache["paths"][0], _expanded(cache["key"], variables))
        return done

    @classmethod
    def pipeline(cls, root, variables):
        """The jobs of the pipeline that an event creates, by name. Empty if it creates none."""
        document = cls._document(root)
        stages = [".pre", *document.pop("stages", ["build", "test", "deploy"]), ".post"]
        workflow = document.pop("workflow", None)
        if workflow and not _first_match(workflow["rules"], variables):
            return {}
        # Without a workflow, a job that has no rules is left out of merge request pipelines.
        unruled = {} if workflow else {"if": '$CI_PIPELINE_SOURCE != "merge_request_event"'}
        jobs = {}
        for name in (name for name in document if not name.startswith(".")):
            job = _extended(document, name)
            assert job.setdefault("stage", "test") in stages
            if rule := _first_match(job.get("rules", [unruled]), variables):
                jobs[name] = _merged(job, rule)
        return jobs if any(not job["stage"].startswith(".") for job in jobs.values()) else {}

    @staticmethod
    def _document(root):
        document = yaml.safe_load((root / FILES["gitlab"]).read_text())
        for include in document.pop("include", ()):
            document |= yaml.safe_load((root / include["local"]).read_text())
        return document

    @classmethod
    def step(cls, root, name, **variables):
        job = _extended(cls._document(root), "assay")
        script = job[{"Install": "before_script", "Comment": "after_script"}[name]]
        return bash(root, "\n".join(script), job["variables"] | variables)

    @classmethod
    def comment(cls, root, api, token=TOKEN, request=None):
        request = request or {"CI_MERGE_REQUEST_PROJECT_PATH": "o/r", "CI_MERGE_REQUEST_IID": "5"}
        return cls.step(
            root, "Comment", ASSAY_COMMENT_TOKEN=token, CI_API_V4_URL=api.url, **request
        )


FORGES = {"github": GitHub, "gitlab": GitLab}


def _expanded(text, variables):
    return re.sub(r"\$(\w+)", lambda m: variables.get(m[1], ""), text)


def _merged(parent, child):
    return parent | child | {"variables": parent.get("variables", {}) | child.get("variables", {})}


def _extended(document, name):
    job = document[name]
    return _merged(_extended(document, job["extends"]) if "extends" in job else {}, job)


def _first_match(rules, variables):
    """The rule that applies, unless there is none or it says `never`."""

    def value(found):
        text = variables.get(found[1])
        return repr(bool(re.search(found[2], text or "", re.I)) if found[2] else text)

    for rule in rules:
        if _evaluate(re.sub(r"\$(\w+)(?: =~ /(.*?)/i)?", value, rule.get("if", "True"))):
            return None if rule.get("when") == "never" else {"when": "on_success"} | rule
    return None


class CommentApi(HTTPServer):
    """The comments of request 5, at GitHub's addresses and at GitLab's."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.comments = []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def add(self, body, author=BOT):
        self.comments.append(
            {"id": len(self.comments), "body": body, "user": author, "author": author}
        )
        return self.comments[-1]


class _Handler(BaseHTTPRequestHandler):
    NOTES = "/projects/o%2Fr/merge_requests/5/notes"
    LISTS = ("/repos/o/r/issues/5/comments", NOTES)
    EDITS = (("PATCH", "/repos/o/r/issues/comments"), ("PUT", NOTES))

    def answer(self):
        url = urlsplit(self.path)
        parent, _, number = url.path.rpartition("/")
        sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.send_error(403)
        if url.path == "/user":
            reply = BOT
        elif self.command == "GET" and url.path in self.LISTS:
            page, size = (int(parse_qs(url.query)[key][0]) for key in ("page", "per_page"))
            reply = self.server.comments[(page - 1) * size : page * size]
        elif self.command == "POST" and url.path in self.LISTS:
            reply = self.server.add(sent["body"])
        elif (self.command, parent) in self.EDITS:
            reply = self.server.comments[int(number)]
            reply["body"] = sent["body"]
        else:
            return self.send_error(404)
        self.send_response(200)
        self.end_headers()
        return self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST = do_PATCH = do_PUT = answer  # noqa: N815

    def log_message(self, *arguments):
        pass
