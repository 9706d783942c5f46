"""Lists the programs that a shell script calls. It follows variables, `cd` and comparisons of texts."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from citasks.parts.adopt.workflows.documents import LARGEST
from citasks.parts.adopt.workflows.expressions import UNKNOWN

SUBSTITUTION = r"""\$\((?:'[^']*'|"[^"]*"|[^()'"]|\([^()]*\))*\)|`[^`]*`"""
PIECE = rf"""'[^']*'|"(?:{SUBSTITUTION}|\\.|[^"\\$`]|\$(?!\())*"|{SUBSTITUTION}|\\.|[^\s'"\\;&|<>()]"""
TOKEN = re.compile(rf"#[^\n]*|&&|\|\||[\d&]?>>?(?:&\d)?|<+|(?:{PIECE})+|\n|\S", re.DOTALL)
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
MOST_UNROLLED = 500  # statements
LOOPS = ("for", "while", "until", "case")


@dataclass(frozen=True)
class Call:
    words: list[str]
    env: dict[str, str]
    folder: str
    is_plain: bool  # it is sure to run, once, with no pipe and with these very words
    may_fail: bool = False
    output: str = ""  # the file that it writes to, as that is spelled


@dataclass
class Shell:
    env: dict[str, str]
    folder: str
    variables: dict[str, str] = field(default_factory=dict)  # those that are not exported

    def read(self, script: str) -> Iterator[Call]:
        tokens = [token for token in TOKEN.findall(script.replace("\\\n", " ")) if token[0] != "#"]
        # For each open block, whether each of its branches so far is taken. None is for "perhaps".
        blocks: list[list[bool | None]] = []
        may_have_ended = False
        open_brackets = 0
        waiting = _split(re.sub(r"(&&|\|)\0\n", r"\1", "\0".join(tokens)).split("\0"), "\n", ";")
        while waiting:
            statement = waiting.pop(0)
            while statement and statement[0] in ("then", "do", "else", "{"):
                keyword = statement.pop(0)
                if keyword == "{":
                    blocks.append([None])
                elif keyword == "else" and blocks:
                    blocks[-1].append(True)
            if not statement:
                continue
            first = statement[0]
            if first in ("fi", "done", "esac", "}"):
                del blocks[-1:]
            elif first == "for" and self._unroll(statement, waiting):
                continue
            elif first in LOOPS or statement[-1] == "{":
                blocks.append([None])
            elif first in ("if", "elif"):
                if first == "if" or not blocks:
                    blocks.append([])
                blocks[-1].append(self._judge(statement[1:]))
                if statement[1:2] not in (["["], ["[["]):
                    yield from self._read_chain(statement[1:], is_sure=False)
            elif all(block[-1] is not False and True not in block[:-1] for block in blocks):
                is_sure = not (may_have_ended or open_brackets) and all(None not in block for block in blocks)
                if statement in (["exit"], ["exit", "0"]):
                    if is_sure:
                        return
                    may_have_ended = True
                else:
                    yield from self._read_chain(statement, is_sure=is_sure)
                open_brackets = max(0, open_brackets + statement.count("(") - statement.count(")"))
                # What follows a here-document is not known to be commands.
                may_have_ended |= "<<" in statement

    def _unroll(self, header: list[str], waiting: list[list[str]]) -> bool:
        """Write out a loop over known words, unless it holds another loop or may end early."""
        words = [word for token in header[3:] for word in self._expand(token)]
        end = next((index for index, statement in enumerate(waiting) if statement[0] == "done"), 0)
        is_simple = not {*LOOPS, "break", "continue"} & {token for line in waiting[:end] for token in line}
        if header[2:3] != ["in"] or not end or not is_simple or re.search(rf"[*{UNKNOWN}]", "".join(words)):
            return False
        if len(words) * end > MOST_UNROLLED:
            return False
        rounds = ([[f"{header[1]}={shlex.quote(word)}"], *map(list, waiting[:end])] for word in words)
        waiting[: end + 1] = [statement for statements in rounds for statement in statements]
        return True

    def _read_chain(self, tokens: list[str], *, is_sure: bool) -> Iterator[Call]:
        may_fail = any(tokens[-len(end) :] == end for end in (["||", "true"], ["||", "true", ")"]))
        if may_fail:
            tokens = [token for token in tokens if token not in "()"][:-2]
        is_sure = is_sure and not {"||", "(", "&", "<", "<<", "<<<"} & set(tokens)
        for command in _split(tokens, "&&", "||"):
            if command[0] in ("[", "[["):
                verdict = self._judge(command)
                if verdict is False and is_sure:
                    return
                is_sure = is_sure and bool(verdict)
                if len(command) < len(tokens):
                    continue
            stages = [stage for stage in _split(command, "|") if stage[0] != "tee"]
            for stage in stages:
                yield from self._read_command(stage, is_sure and len(stages) == 1, may_fail)

    def _read_command(self, tokens: list[str], is_plain: bool, may_fail: bool) -> Iterator[Call]:
        redirects = [index for index, token in enumerate(tokens) if re.fullmatch(r"[\d&]?>>?(&\d)?", token)]
        output = "".join(
            tokens[index + 1] for index in redirects if tokens[index + 1 :] and "&" not in tokens[index]
        )
        tokens = tokens[: min(redirects, default=len(tokens))]
        for inner in re.findall(SUBSTITUTION, " ".join(token for token in tokens if token[0] != "'")):
            if re.search(r"pytest|unittest| install ", inner):
                yield Call([inner], {}, self.folder, is_plain=False)
        is_export = tokens[:1] == ["export"]
        if is_export or tokens[:1] == ["env"]:
            tokens = tokens[1:]
        assigned = {}
        while tokens and (assignment := ASSIGNMENT.fullmatch(tokens[0])):
            assigned[assignment[1]] = " ".join(self._expand(assignment[2])) if is_plain else UNKNOWN
            tokens = tokens[1:]
        words = [word for token in tokens for word in self._expand(token)]
        if is_export or not words:
            assigned |= {name: self.variables.get(name, UNKNOWN) for name in words}
            for name, value in assigned.items():
                (self.env if is_export or name in self.env else self.variables)[name] = value
        elif words[0] == "cd":
            place = words[-1] if is_plain and words[1:] and words[1] != "-" else UNKNOWN
            self.folder = posixpath.normpath(posixpath.join(self.folder, place))
        else:
            has_glob = any(re.fullmatch(r"[^-'\"=][^'\"=]*\*[^'\"]*|\*.*", token) for token in tokens)
            is_plain = is_plain and not has_glob
            yield Call(words, self.env | assigned, self.folder, is_plain, may_fail, output)

    def _expand(self, token: str) -> list[str]:
        """Remove a word's quotes and put in its variables, which may make it several words or none."""

        def look_up(found: re.Match[str]) -> str:
            if found[0].startswith("\\"):
                return found[0][1:]
            if echo := re.fullmatch(r"""\$\(echo ("[^"()]*"|[^\s()]+) *\| *tr '(.)' '(.)'\)""", found[0]):
                return " ".join(self._expand(echo[1])).replace(echo[2], echo[3])
            if formula := re.fullmatch(r"\$\(brew --prefix ([\w@.-]+)\)", found[0]):
                return f"{self.variables.get('HOMEBREW_PREFIX', UNKNOWN)}/opt/{formula[1]}"
            value = (self.variables | self.env).get(found[1] or found[2] or "", UNKNOWN)
            return value if len(value) * len(token) < LARGEST else UNKNOWN

        variable = rf"""\\[$"\\]|\$\{{(\w+)\}}|\$(\w+)|{SUBSTITUTION}|\$\{{[^}}]*\}}|\$[@*?#]"""
        text = UNKNOWN if token.startswith("~") else ""
        for piece in re.findall(
            rf"""'[^']*'|"(?:{SUBSTITUTION}|\\.|[^"\\])*"|(?:{SUBSTITUTION}|\\.|[^'"\\])+""", token, re.DOTALL
        ):
            if piece[0] == "'":
                text += piece[1:-1]
            elif piece[0] == '"':
                text += re.sub(variable, look_up, piece[1:-1])
            else:
                text += re.sub(r"\s+", "\0", re.sub(variable, look_up, piece))
        return [word for word in text.split("\0") if word] or ([""] if token[-1:] in ("'", '"') else [])

    def _judge(self, tokens: list[str]) -> bool | None:
        for operator, decisive in (("||", True), ("&&", False)):
            if operator in tokens:
                verdicts = [self._judge(part) for part in _split(tokens, operator)]
                return decisive if decisive in verdicts else None if None in verdicts else not decisive
        words = [" ".join(self._expand(token)) for token in tokens if token not in ("[", "[[", "]", "]]")]
        if UNKNOWN in "".join(words):
            return None
        match words:
            case [left, "=" | "==" | "!=" as operator, right]:
                return fnmatchcase(left, right) == (operator != "!=")
            case ["-n" | "-z" as operator, text]:
                return bool(text) == (operator == "-n")
            case ["true" | "false" as word]:
                return word == "true"
        return None


def _split(tokens: list[str], *separators: str) -> list[list[str]]:
    groups: list[list[str]] = [[]]
    for token in filter(None, tokens):
        if token in separators:
            groups.append([])
        else:
            groups[-1].append(token)
    return [group for group in groups if group]
