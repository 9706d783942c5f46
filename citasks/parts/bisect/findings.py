"""What a bisection has found, and the lines that it offers to paste."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from citasks.core.base import files
from citasks.parts.bisect.failure import Failure
from citasks.parts.known_failures.judging import rule_id

KNOWN_DAYS = 30


@dataclass(frozen=True)
class Finding:
    cause: Literal["package", "commit", "order", "flaky", "unknown"]
    text: str
    advice: str = ""
    paste: str = ""  # TOML
    facts: Mapping[str, object] = field(default_factory=dict)

    def to_json(self) -> dict[str, object]:
        return {
            "cause": self.cause,
            "text": self.text,
            "advice": self.advice,
            "paste": self.paste,
            **self.facts,
        }


def known_failure(failure: Failure, reason: str) -> tuple[str, str]:
    """Return the advice to list the failure as known, and the entry. A suite's problem cannot be one."""
    test = rule_id(failure.case, failure.suite_name)
    if not test:
        return "", ""
    path, file = test.partition("::")[0], failure.case.file
    if file.endswith(f"/{path}") and not file.startswith(("/", ".")):  # another suite may have the same id
        test = file + test.removeprefix(path)
    until = datetime.date.today() + datetime.timedelta(KNOWN_DAYS)
    pairs = files.toml_pairs({"test": test, "cells": [failure.cell.name], "reason": reason, "until": until})
    entry = f"[[tool.citasks.known-failures]]\n{pairs.rstrip()}"
    return "To let this test fail until that is mended, add this to pyproject.toml:", entry


def listed(items: list[str], most: int = 10) -> str:
    shown = items if len(items) <= most else [*items[: most - 1], f"{len(items) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
