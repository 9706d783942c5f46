"""The entries of a suite's `commands`. Each is a test, which needs a name."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from citasks.core.base import files
from citasks.core.config import schema
from citasks.core.config.keys import GIVEN
from citasks.core.config.schema import Command, Invalid

HIGHEST_EXIT_CODE = 255
LONGEST_LABEL = 100


@dataclass(frozen=True)
class Program:
    command: Command
    """The program to run."""
    exit_code: int = 0
    """The code with which it must end."""
    label: str = field(default="", metadata=GIVEN)  # tells it from the suite's others; a `command` has none

    def __post_init__(self) -> None:
        if self.exit_code > HIGHEST_EXIT_CODE:
            raise Invalid("exit-code", f"no program ends with more than {HIGHEST_EXIT_CODE}.", "Lower it.")


class Programs(tuple[Program, ...], schema.OwnForm):
    @classmethod
    def read(cls, value: object, path: str) -> "Programs":
        entries: list[Any] = value if isinstance(value, list) else [value]
        if not entries:
            raise Invalid(path, "an empty list would run nothing.", "Name a command.")
        # Each entry is a command. Taken so, ["python", "train.py"] would start a Python that does nothing.
        is_flat = all(isinstance(entry, str) for entry in entries)
        if is_flat and len(entries) > 1 and len(entries[0].split()) == 1:
            raise schema.may_be_several(entries, path)
        programs = []
        seen: Counter[str] = Counter()
        for index, entry in enumerate(entries):
            program = _read_program(entry, f"{path}[{index}]")
            label = _make_label(program.command)
            while seen[label]:
                seen[label] += 1
                label += f" ({seen[label]})"
            seen[label] = 1
            programs.append(replace(program, label=label))
        return cls(programs)


def _read_program(entry: object, path: str) -> Program:
    if isinstance(entry, dict):
        return schema.read(Program, entry, path)
    return Program(schema.convert(Command, entry, path))


def _make_label(command: Command) -> str:
    """Spell a command on one line. Without braces, no placeholder makes it differ by cell or machine."""
    text = " ".join(" ".join(command).split()).replace("{", "<").replace("}", ">")
    if len(text) > LONGEST_LABEL:
        return f"{text[:LONGEST_LABEL]}...{files.digest(command)[:8]}"
    return text
