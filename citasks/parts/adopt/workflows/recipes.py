"""Spells a call of make or tox as the shell script that it stands for, if the file is plain enough."""

import configparser
import itertools
import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence

from citasks.parts.adopt.workflows.documents import LARGEST, Unreadable
from citasks.parts.adopt.workflows.expressions import UNKNOWN

MOST_TARGETS = 50
MOST_PASSES = 20  # over a recipe, for variables within variables
MAKE_CONDITION = (
    r"(?m)^if(n?)def (\w+)\n((?:(?!if|else|endif).*\n)*)(?:else\n((?:(?!if|else|endif).*\n)*))?endif"
)
TOX_ARGUMENTS = r"-e|-[vq]+|--notest|--skip-[\w-]+|true|false|run|r"
TOX_KEYS = r"commands(_pre)?|(set|pass)_?env|change_?dir|skip_install|description|(allow|white)list_externals"
TOX_INSTALLS = {"deps": "{}", "extras": ".[{}]", "dependency_groups": "--group {}"}


def spell_make(makefile: str, arguments: Sequence[str], env: Mapping[str, str]) -> str:
    variables = {"MAKE": "make", "CI": "true", **env}

    def choose_branch(found: re.Match[str]) -> str:
        if re.search(rf"(?m)^\s*{found[2]} *[:?+]?=", makefile):
            return found[0]
        return found[3] if bool(variables.get(found[2])) != bool(found[1]) else found[4] or ""

    text = re.sub(MAKE_CONDITION, choose_branch, makefile.replace("\\\n", " "))
    assignments = re.findall(r"(?m)^ *(\w+) *([:?+]?)= *([^#\n]*)", text)
    counts = Counter(name for name, _, _ in assignments)
    for name, operator, value in assignments:
        if operator != "?" or name not in env:
            variables[name] = UNKNOWN if counts[name] > 1 else value.strip()
    conditional = "\n".join(re.findall(r"(?ms)^ *if.*?^endif", text))
    computed = re.findall(r"(?m)^(?:override |define |(?=\w+ *!=))(\w+)", text)
    variables |= dict.fromkeys([*computed, *re.findall(r"(?m)^\s*(\w+) *[:?+]?=", conditional)], UNKNOWN)
    given = [word for word in arguments if "=" in word]
    variables |= dict(word.split("=", 1) for word in given)
    targets = [word for word in arguments if "=" not in word]
    if not 0 < len(targets) <= MOST_TARGETS or re.search(r"(?m)^(-?include|export) ", text):
        raise Unreadable
    lines = []
    for target in targets:
        rules = re.findall(
            rf"(?m)^{re.escape(target)} *:(?!=)([^#\n]*).*\n?((?:[\t#].*\n?|\n|if.*\n)*)", text
        )
        if len(rules) != 1 or ";" in rules[0][0] or re.search(r"(?m)^if.*\n\t", rules[0][1]):
            raise Unreadable
        before, recipe = rules[0]
        lines += [f"make {name} {shlex.join(given)}" for name in before.split() if name != "FORCE"]
        for prefix, line in re.findall(r"(?m)^\t\s*([@+-]*)(.+)", recipe):
            if re.search(r"\bcd ", line) and len(recipe.strip().splitlines()) > 1:
                raise Unreadable  # each line starts in the Makefile's folder again
            lines.append(line + (" || true" if "-" in prefix else ""))
    return _expand_make("\n".join(lines), variables)


def _expand_make(text: str, variables: Mapping[str, str]) -> str:
    def replace(found: re.Match[str]) -> str:
        inside: str = found[1] or found[2]
        if inside.startswith("if "):
            condition, _, branches = inside[3:].partition(",")
            chosen, _, other = branches.partition(",")
            return UNKNOWN if UNKNOWN in condition else chosen if condition.strip() else other
        is_known = re.fullmatch(r"\w+", inside) and inside not in ("CURDIR", "PWD", "HOME")
        return variables.get(inside, "") if is_known else UNKNOWN

    text = text.replace("$$", "\0")
    for _ in range(MOST_PASSES):
        if text.count("$") * max(map(len, variables.values())) > LARGEST:
            raise Unreadable
        text = re.sub(r"\$\(([^$()]+)\)|\$\{(\w+)\}", replace, text)
    return text.replace("$", UNKNOWN).replace("\0", "$")


def spell_tox(ini: str, arguments: Sequence[str]) -> str:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(ini)
        name = arguments[arguments.index("-e") + 1]
    except (configparser.Error, ValueError, IndexError):
        raise Unreadable from None
    keys: dict[str, str] = {}
    for section in ("testenv", f"testenv:{name}"):
        if parser.has_section(section):
            keys |= parser[section]
    text = "\n".join(keys.values())
    own = list(itertools.takewhile(lambda word: word != "--", arguments))
    is_plain = all(re.fullmatch(TOX_ARGUMENTS, word) for word in own if word != name) and own.count("-e") == 1
    has_factors = re.search(r"(?m)^[\w!,{}.-]+: |\{(?!posargs)", text) or "{" in "".join(parser.sections())
    if "commands" not in keys or "," in name or has_factors or not is_plain:
        raise Unreadable
    if not all(key in TOX_INSTALLS or re.fullmatch(TOX_KEYS, key) for key in keys):
        raise Unreadable

    def list_lines(*names: str) -> list[str]:
        text = "\n".join(keys.get(key, "") for key in names).replace("\\\n", " ")
        return [line.strip() for line in text.splitlines() if line.strip()]

    lines = [f"export {re.sub(' *= *', '=', line, count=1)}" for line in list_lines("setenv", "set_env")]
    lines += [f"uv python pin 3.{minor}" for minor in re.findall(r"\bpy3\.?(\d+)\b", name)]
    if keys.get("skip_install", "").lower() != "true":
        lines.append("pip install .")
    for key, form in TOX_INSTALLS.items():
        for text in map(form.format, list_lines(key)):
            lines.append(f"pip install {text if text.startswith('-') else shlex.quote(text)}")
    lines += [f"cd {folder}" for folder in list_lines("changedir", "change_dir")]
    if "--notest" not in arguments:
        lines += list_lines("commands_pre", "commands")
    given = shlex.join(arguments[arguments.index("--") + 1 :]) if "--" in arguments else ""
    return re.sub(r"\{posargs:?([^}]*)\}", lambda found: given or found[1], "\n".join(lines))
