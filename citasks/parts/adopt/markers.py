"""Finds the markers by which a project sets tests apart, and gives each a suite of its own."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from citasks.core.config.load import RESERVED_SUITES
from citasks.parts.adopt.discovery import Tests

GPU = "a GPU"
NEEDS = {  # by words in a marker's name or description
    GPU: r"gpu|cuda|rocm|nccl",
    "other hardware": r"\b([thxin]pus?|mps)\b",
    "a service or the network": r"network|internet|online|download|server|remote|\bauth|credential|api key",
}
EXPRESSION = r"""(?<![\w-])-m["',= ]*["']([\w ()]+)["']"""


@dataclass(frozen=True)
class Marker:
    name: str
    needs: str  # what a plain job lacks for these tests
    options: tuple[str, ...]  # the marked tests are skipped without these options and `env`
    env: Mapping[str, str]

    @property
    def suite(self) -> str:
        name = self.name.strip("_").lower()
        return f"marked-{name}" if name in ("standard", *RESERVED_SUITES) else name


def set_apart(tests: Tests) -> list[Marker]:
    """List the markers that a default run leaves out, first those that need more than a plain job has."""
    conftest = "\n".join(text for path, text in tests.sources.items() if path.endswith("conftest.py"))
    by_addopts = _find_deselected(tests.addopts)
    by_scripts = _find_deselected("\n".join(tests.scripts.values()))
    used = {name for text in tests.sources.values() for name in re.findall(r"\bmark\.(\w+)", text)}
    found = []
    for name, description in {**dict.fromkeys(by_addopts, ""), **_find_registered(tests, conftest)}.items():
        words = f"{name} {description}".lower().replace("_", " ")
        needs = next((need for need, signs in NEEDS.items() if re.search(signs, words)), "")
        options, env = _find_switches(name, description, conftest) if _may_skip(name, tests) else ((), {})
        is_for_gpus = re.fullmatch(
            r"((requires?|needs?|multi|single|only)_?)*(gpus?|cuda)(_only)?", name.lower()
        )
        if name in by_addopts or (name in used and (options or env or is_for_gpus or name in by_scripts)):
            found.append(
                Marker(name, needs, options, {**env, **_find_variables_in_ci(name, tests, conftest)})
            )
    return sorted(found, key=lambda marker: not marker.needs)


def suites(tests: Tests, apart: Sequence[Marker]) -> dict[str, dict[str, object]]:
    """Divide the tests. One with several of these markers goes to the suite of the first."""

    def select(terms: Sequence[str]) -> tuple[str, ...]:
        return (*tests.arguments, "-m", " and ".join(terms)) if terms else tests.arguments

    without = [f"not {marker.name}" for marker in apart]
    # Our -m replaces that of addopts, which may do more than to leave markers out.
    of_addopts = [
        f"({expression})"
        for expression in re.findall(EXPRESSION, tests.addopts)
        if set(expression.split(" and ")) - set(without)
    ]
    standard = select([*of_addopts, *without] if without else [])
    found: dict[str, dict[str, object]] = {"standard": {"pytest": standard}}
    for index, marker in enumerate(apart):
        options = dict.fromkeys(option for later in apart[index:] for option in later.options)
        env = {name: value for later in apart[index:] for name, value in later.env.items()}
        keys = {
            "pytest": (*select([marker.name, *without[:index]]), *options),
            "env": env,
            "isolate": "standalone" in marker.name,
        }
        found[marker.suite] = {key: value for key, value in keys.items() if value}
    return found


def _find_registered(tests: Tests, conftest: str) -> dict[str, str]:
    listed = tests.settings.get("markers", ())
    lines = [*(listed.splitlines() if isinstance(listed, str) else listed)]
    lines += re.findall(r"""addinivalue_line\(\s*["']markers["'],\s*["'](.*)""", conftest)
    descriptions: dict[str, str] = {}
    for name, text in re.findall(r"(?m)^\s*(\w+)(.*)", "\n".join(lines)):  # a name may come twice
        descriptions[name] = descriptions.get(name, "") + text
    return descriptions


def _find_deselected(commands: str) -> list[str]:
    negated = re.findall(r"\bnot +(\w+|\([^)]*\))", " ".join(re.findall(EXPRESSION, commands)))
    return [name for name in re.findall(r"\w+", " ".join(negated)) if name not in ("and", "or", "not")]


def _may_skip(name: str, tests: Tests) -> bool:
    """Say no if the conftests look for this marker by name, and only to do something else than to skip."""
    branches = [
        ast.unparse(node)
        for node in _conftest_nodes(tests)
        if isinstance(node, ast.If)
        and re.search(rf"'{name}' in |marker\w*\((name=)?'{name}'", ast.unparse(node.test))
    ]
    return not branches or any(re.search(r"skip|deselect|remove|continue", branch) for branch in branches)


def _conftest_nodes(tests: Tests) -> Iterator[ast.AST]:
    for path, text in tests.sources.items():
        if path.endswith("conftest.py"):
            with suppress(SyntaxError, ValueError):
                yield from ast.walk(ast.parse(text))


def _find_switches(name: str, description: str, conftest: str) -> tuple[tuple[str, ...], dict[str, str]]:
    """Find the option, or else the variable, that is named after the marker and lets its tests run."""

    def stem(text: str) -> str:
        return re.sub(r"run|with(?!out)|enable|include|requires?|needs?|(py)?tests?|[\W_]", "", text.lower())

    flags = re.findall(r"""addoption\(\s*["'](--[\w-]+)["'][^)]*?store_true""", conftest)
    options = [flag for flag in flags if stem(flag) == stem(name)]
    options += re.findall(r"skipped unless\W+?(--[\w-]+)", description)
    variables = (variable for variable in _find_variables(conftest) if re.search(r"RUN|ENABLE", variable))
    env = {variable: "1" for variable in variables if stem(variable).endswith(stem(name)) and not options}
    return tuple(options[:1]), env


def _find_variables(conftest: str) -> list[str]:
    return re.findall(r"""(?:getenv\(|environ\.get\(|environ\[)\s*["'](\w+)""", conftest)


def _find_variables_in_ci(name: str, tests: Tests, conftest: str) -> dict[str, str]:
    """Take what the conftests read from the step of CI that selects this marker."""
    steps = (step for text in tests.scripts.values() for step in re.split(r"\n\s*- (?=\w+:)|\n\n", text))
    selecting = "\n".join(step for step in steps if re.search(rf"""-m ["']?{name}\b""", step))
    settings = re.findall(r"""\b(\w+)(?:: |=)["']?(\w+)["']?\s""", selecting)
    return {variable: value for variable, value in settings if variable in _find_variables(conftest)}
