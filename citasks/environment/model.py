"""An environment that is ready to run things in."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from citasks.results import EnvironmentRecord


@dataclass(frozen=True)
class Environment:
    python: Path
    variables: Mapping[str, str]  # the whole process environment
    record: EnvironmentRecord
