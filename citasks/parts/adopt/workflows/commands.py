"""Sorts the calls of a step's script: those that install, those that test, and those that are idle."""

import copy
import posixpath
import re
import shlex
from dataclasses import dataclass, field, replace

from packaging.utils import canonicalize_name

from citasks.parts.adopt.workflows import installs, recipes
from citasks.parts.adopt.workflows.documents import Budget, Unreadable, read_text
from citasks.parts.adopt.workflows.expressions import UNKNOWN
from citasks.parts.adopt.workflows.model import TESTS, Command, Run
from citasks.parts.adopt.workflows.shell import ASSIGNMENT, Call, Shell

DEEPEST = 5  # of scripts and recipes that call each other
# These only show something, tidy the machine, or do what citasks does itself.
IDLE_FORMS = (
    r"echo|printf|cat|ls|pwd|df|du|free|set|true|:|which|printenv|date|uname|nproc|lscpu|sleep|tput|tree",
    r"grep (?!-q).*|head|tail|sort|wc|cut|tr|awk|sha\w+sum|nvidia-smi|swapoff|chmod|chown",
    r"(apt|apt-get|brew) (-\S+ )*(update|upgrade|clean|autoremove|remove|purge|cleanup)|sed .*/etc/apt/\S+",
    r"rm( -\w+)* (/.*|\ufffd[^/]*|\ufffd/[.*].*|\.?venv)",
    r"find /(opt|usr)\S*|docker (rmi|(image|system|builder) prune)",
    r"(uv )?pip (list|freeze|show|cache|config list)|uv (cache|tree|python list)|python -m (venv|ensurepip)",
    r"git (config|log|status|rev-parse)|pre-commit install(-hooks)?|curl .*astral\.sh/uv.*|sh$",
    r"coverage (xml|html|combine|report(?!.*fail-under))|(source|\.) \S*activate|conda (activate|info|list)",
    r"(python|pip|uv|conda|nvcc|gcc|cmake|pytest) (--version|-V+)|python -m torch.utils.collect_env",
    r"python -c (?!.*(assert|exit|raise))import(,? *(sys|platform|torch))+; *print\(.*|deactivate",
)
IDLE = re.compile(f"({'|'.join(IDLE_FORMS)})( |$)", re.DOTALL)
# A suite must not do these, as they change the machine or its environment, or need the runner.
NOT_FOR_A_SUITE = re.compile(
    r"(?<![\w./-])(sudo|apt|apt-get|add-apt-repository|brew|choco|docker|conda|mamba|micromamba|pixi|coveralls"
    r"|pip3?|uvx?|poetry|pdm|hatch|[tn]ox|npm|gh|aws|modal|source|eval)(?![\w./-])|GITHUB_|RUNNER_|\ufffd"
)
NEEDS_THE_SHELL = re.compile(r"exit|\[+|\.|unset|pushd|popd|ulimit|trap|git|rm|mv|sed")
INSTALLS = re.compile(
    r"\bsudo |git clone|(pip3?|conda|brew) install|uv (run|sync)|(?m:^make .*(install|setup|env))"
)
CLONE = re.compile(
    r"(--depth[ =]1 |(-b|--branch)[ =](?P<revision>\S+) )*"
    r"(?P<url>https://\S+/(?P<name>[\w.-]+?)(\.git)?)( (?P<folder>\w[\w./-]*))?"
)
PUBLISHES = re.compile(r"twine upload|\w+ publish|gh-deploy|git push|docker push|gh release|mike deploy")


@dataclass
class Reader:
    run: Run
    budget: Budget
    lasting: dict[str, str] = field(default_factory=dict)  # the variables that later steps get

    def take_script(self, script: str, shell: Shell, depth: int = 0) -> list[str]:
        """Add what the script does to the run, and return the calls that could not be added."""
        if depth > DEEPEST:
            raise Unreadable
        before = len(self.run.commands)
        start = copy.deepcopy(shell)
        missed = []
        for call in shell.read(script):
            self.budget.spend()
            try:
                self._take_call(call, depth)
            except Unreadable as error:
                missed.append(str(error) or " ".join(call.words))
        needs_runner = NOT_FOR_A_SUITE.search(script) or INSTALLS.search(script)
        is_self_contained = depth == 0 and TESTS.search(script) and not needs_runner
        if missed and is_self_contained and not self.run.locate(start.folder).startswith(("..", "/")):
            del self.run.commands[before:]
            self._add(Call(["bash", "-eo", "pipefail", "-c", script.strip()], start.env, start.folder, True))
            return []
        return missed

    def _take_call(self, call: Call, depth: int) -> None:
        words = _spell_plainly(call.words)
        text = " ".join(words)
        if call.is_plain and re.fullmatch(r"python3\.\d+", call.words[0]):
            installs.take_python(self.run, call.words[0])
        if PUBLISHES.search(text):
            self.run.settings["publishes"] = True
        if "GITHUB_ENV" in call.output and (assignment := ASSIGNMENT.fullmatch(" ".join(words[1:]))):
            self.lasting[assignment[1]] = assignment[2] if call.is_plain else UNKNOWN
            return
        writes_file = not re.search(r"^$|^/(dev|etc)/|GITHUB_(OUTPUT|STEP_SUMMARY|PATH)", call.output)
        if IDLE.match(text) and not writes_file:
            return
        if words[0] == "codecov":
            self.run.pipeline["codecov"] = True
            return
        if words[0] == "coveralls":
            raise Unreadable
        is_aside = call.may_fail or "GITHUB_STEP_SUMMARY" in call.output
        if is_aside and not re.search(r"pytest|unittest| install ", text):
            raise Unreadable
        if not call.is_plain or UNKNOWN in text + call.folder:
            raise Unreadable
        call = replace(call, words=words)
        match words:
            case ["echo" | "printf" | "touch", *_] if (call.output or words[-1]).endswith(".txt"):
                installs.take_written_list(self.run, call)
            case _ if writes_file:
                raise Unreadable
            case ["pip", "install", *rest] | ["uv", "pip", "install", *rest] if installs.adds_alone(rest):
                self.run.add("post-install", shlex.join(["pip", "install", *rest]))
            case ["git", "clone", *rest]:
                self._take_clone(call, rest)
            case (
                ["pip", "install", *rest]
                | ["uv", "pip" | "tool", "install", *rest]
                | ["pipx", "install", *rest]
            ):
                installs.take_pip(self.run, call, installs.split_options(rest)[0])
            case ["python", "setup.py", "install" | "develop"]:
                installs.take_pip(self.run, call, [("", ".")])
            case ["uv", "sync", *rest]:
                installs.take_sync(self.run, call, installs.split_options(rest)[0], "uv.lock")
            case ["poetry", "install", *rest]:
                installs.take_sync(self.run, call, installs.split_options(rest)[0], "poetry.lock")
            case ["uv", "venv", *rest] | ["uv", "python", "install" | "pin", *rest]:
                for version in filter(re.compile(r"(python|pypy)?3\.").match, rest):
                    installs.take_python(self.run, version)
            case ["uv", "run", *rest] | ["uvx", *rest]:
                self._take_uv_run(call, rest, depth)
            case ["poetry", "run", *rest] if rest:
                self._take_call(replace(call, words=rest), depth)
            case [manager, *rest] if manager in installs.SYSTEM_MANAGERS and "install" in rest:
                installs.take_system_packages(self.run, manager, rest[rest.index("install") + 1 :])
            case ["eval", *rest]:
                self._take_inner(" ".join(rest), call, depth)
            case ["tox", *rest]:
                self._take_inner(recipes.spell_tox(self._read(call, "tox.ini"), rest), call, depth)
            case ["make", *_]:
                self._take_make(call, depth)
            case ["bash" | "sh", file, *_] | [file, *_] if file.endswith(".sh"):
                self._take_file(call, file, depth)
            case _ if NEEDS_THE_SHELL.fullmatch(words[0]) or NOT_FOR_A_SUITE.match(words[0]):
                raise Unreadable
            case _:
                self._add(call)

    def _take_uv_run(self, call: Call, arguments: list[str], depth: int) -> None:
        options, words = installs.split_options(arguments, until_command=True)
        given = {name for name, _ in options}
        if not words:
            raise Unreadable
        if call.words[0] == "uvx":
            tool = [] if "--from" in given else [("", words[0].replace("@", "=="))]
            installs.take_pip(self.run, call, [*options, *tool])
            words[0] = words[0].partition("@")[0]
        elif given & {"--no-sync", "--no-project"} or "UV_NO_SYNC" in call.env:
            installs.take_pip(self.run, call, options)
        else:
            installs.take_sync(self.run, call, options, "uv.lock")
        self._take_call(replace(call, words=["python", *words] if words[0].endswith(".py") else words), depth)

    def _take_clone(self, call: Call, arguments: list[str]) -> None:
        found = CLONE.fullmatch(" ".join(arguments))
        if not found:
            raise Unreadable
        into = self.run.locate(call.folder, found["folder"] or found["name"])
        is_itself = canonicalize_name(found["name"]) == canonicalize_name(self.run.repository.metadata.name)
        if into.startswith((".", "/")) or is_itself:
            raise Unreadable
        revision = {"revision": found["revision"]} if found["revision"] else {}
        self.run.data[canonicalize_name(into.replace("/", "-"))] = {
            "git": found["url"],
            **revision,
            "into": into,
        }

    def _take_make(self, call: Call, depth: int) -> None:
        try:
            script = recipes.spell_make(self._read(call, "Makefile"), call.words[1:], call.env)
        except Unreadable:
            if INSTALLS.search(" ".join(call.words)):
                raise Unreadable from None
            self._add(call)
        else:
            self._take_inner(script, call, depth)

    def _take_file(self, call: Call, file: str, depth: int) -> None:
        script = self._read(call, file)
        if not script:
            raise Unreadable
        arguments = call.words[call.words.index(file) + 1 :]
        self._take_inner(script.replace('"$@"', shlex.join(arguments)), call, depth, arguments)

    def _take_inner(self, script: str, call: Call, depth: int, arguments: list[str] | None = None) -> None:
        """Take what a recipe or a script does. One that is unclear but installs nothing is called."""
        before = len(self.run.commands)
        variables = self.run.runner_variables | {
            str(number): word for number, word in enumerate(arguments or (), 1)
        }
        missed = self.take_script(script, Shell(dict(call.env), call.folder, variables), depth + 1)
        if not missed:
            return
        if call.words[0] in ("tox", "eval") or INSTALLS.search(f"{shlex.join(call.words)}\n{script}"):
            raise Unreadable(f"{missed[0]} in {' '.join(call.words)}")
        del self.run.commands[before:]
        self._add(call)

    def _read(self, call: Call, name: str) -> str:
        repository = self.run.repository
        return read_text(
            repository.top, posixpath.join(repository.folder, self.run.locate(call.folder, name))
        )

    def _add(self, call: Call) -> None:
        folder = self.run.locate(call.folder)
        if folder.startswith(("..", "/")):
            raise Unreadable(f"{' '.join(call.words)}, outside the project")
        self.run.commands.append(Command(tuple(call.words), call.env, folder))
        if self.run.commands[-1].is_test:
            self.run.tested_with.add(self.run.environment)


def _spell_plainly(words: list[str]) -> list[str]:
    """Spell the many ways to start Python, pip and pytest alike."""
    while len(words) > 1 and words[0] in ("sudo", "time", "-E"):
        words = words[1:]
    program = re.sub(r"^(/usr)?/bin/|(?<=^python)3[\d.]*$|(?<=^pip)3$|(?<=^py)\.(?=test$)", "", words[0])
    match [program, *words[1:]]:
        case ["python", "-mpip" | "-mpytest" as option, *rest]:
            return [option[2:], *rest]
        case ["python", "-m", "pip" | "pytest" | "uv" | "tox" | "coverage" as module, *rest]:
            return _spell_plainly([module, *rest])
        case ["coverage", "run", *rest] if "pytest" in rest:
            return [*rest[rest.index("pytest") :], "--cov"]
    return [program, *words[1:]]
