"""Creates and changes files in a project, for `init`, and keeps the list of what is left to the user."""

import codecs
import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from citasks.core.base import console, files


@dataclass
class Edits:
    root: Path
    dry_run: bool = False
    left_to_do: list[str] = field(default_factory=list)
    created: list[str] = field(default_factory=list)

    def create(self, name: str, text: str) -> None:
        self.tell(f"write {name}")
        self.created.append(name)
        if not self.dry_run:
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            with (self.root / name).open("x", encoding="utf-8") as file:
                file.write(text)

    def append(self, name: str, text: str, what: str) -> None:
        """Append to a file in its own line endings and encoding. What it holds stays byte for byte."""
        path = self.root / name
        if not path.exists():
            self.create(name, text)
            return
        self.tell(f"append {what} to {name}")
        content = path.read_bytes()
        before = files.decode(content)
        # Python's "utf-16" would append in the machine's own byte order.
        encoding = "utf-16-be" if content.startswith(codecs.BOM_UTF16_BE) else files.encoding_of(content)
        gap = "\n" if before.endswith("\n") else "\n\n" if before else ""
        if not self.dry_run:
            with path.open("a", encoding=encoding, newline="\r\n" if "\r\n" in before else "\n") as file:
                file.write(gap + text)

    def insert(self, name: str, header: str, line: str) -> None:
        self.tell(f"add `{line}` under {header} in {name}")
        if not self.dry_run:

            def add_line(match: re.Match[bytes]) -> bytes:
                ending = match[1] or b"\n"
                return match[0].rstrip() + ending + line.encode() + ending

            pattern = rb"(?m)^" + re.escape(header.encode()) + rb".*?(\r?\n|\Z)"
            path = self.root / name
            path.write_bytes(re.sub(pattern, add_line, path.read_bytes()))

    def replace(self, name: str, changes: Mapping[str, str], action: str) -> None:
        """Replace each text where it first begins a line. The rest stays byte for byte."""
        self.tell(f"{action} in {name}")
        content = (self.root / name).read_bytes()
        ending = "\r\n" if b"\r\n" in content else "\n"
        for old, new in reversed(list(changes.items())):
            if found := re.search(rb"(?m)^(?:\xef\xbb\xbf)?(%b)" % re.escape(old.encode()), content):
                text = re.sub(r"\r?\n", ending, new).encode()
                content = content[: found.start(1)] + text + content[found.end(1) :]
        if not self.dry_run:
            (self.root / name).write_bytes(content)

    def ask(self, what: str, lines: str) -> None:
        """Leave to the user a change that `init` cannot safely make."""
        self.left_to_do.append(f"{what}\n\n{textwrap.indent(lines.rstrip(), '    ')}\n\n")

    def tell(self, action: str) -> None:
        console.say(f"  would {action}" if self.dry_run else f"  {action}")

    def read(self, name: str) -> str:
        return read_if_there(self.root / name)


def read_if_there(path: Path) -> str:
    return files.decode(path.read_bytes()) if path.is_file() else ""
