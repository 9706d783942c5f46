"""Expands `${NAME}` and `${NAME:-default}`, by which a pipeline passes a parameter.

What is set is filled in as the configuration or a requirement is read. Any other reference stays as it is
written, and becomes an error only where its value is needed.
"""

import dataclasses
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, TypeVar

from citasks.core.base import masking
from citasks.core.base.errors import UsageError

T = TypeVar("T", bound="WithVariables")

# Names are in capitals, as pip and uv have them. A default may hold a placeholder such as {build}.
_REFERENCE = re.compile(r"\$\{([A-Z0-9_]+)(?::-((?:[^{}]|\{[\w.-]+\})*))?\}")


def names(text: str) -> list[str]:
    return [reference[1] for reference in _REFERENCE.finditer(text)]


def expand(text: str) -> str:
    """Fill in the variables that are set, and the defaults of the others."""
    return _REFERENCE.sub(_value, text)


def require(text: str, where: str = "") -> str:
    """Expand a text whose value is needed now. `where` names it in the error."""
    if odd := re.search(r"\$\{[A-Z0-9_]+[:?+=-][^}]*\}?", _REFERENCE.sub("", text)):
        raise UsageError(f"citasks cannot expand {odd[0]}.", "Write ${NAME} or ${NAME:-default}.")
    text = expand(text)
    if unset := names(text):
        raise UsageError(
            f"{where or masking.without_credentials(text)} needs the variable {unset[0]}, "
            "which is unset or empty.",
            f"Set the variable {unset[0]}, or give it a default: ${{{unset[0]}:-VALUE}}.",
        )
    return text


def _value(reference: re.Match[str]) -> str:
    name, default = reference.groups()
    value = os.environ.get(name, "")
    if not value or masking.is_unexpanded(value):
        return reference[0] if default is None else default
    masking.add_variables({name: value}, is_in_use=True)
    return value


@dataclasses.dataclass(frozen=True)
class WithVariables:
    """A table of the configuration whose keys in `EXPANDED` take variables."""

    EXPANDED: ClassVar[tuple[str, ...]] = ()
    # Each key with a variable that it was written with. It is no key itself.
    references: tuple[tuple[str, str], ...] = dataclasses.field(
        default=(), kw_only=True, repr=False, compare=False, metadata={"given": True}
    )

    @classmethod
    def expanded(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Expand the fields that were read. An optional key that comes out empty counts as left out."""
        found, references = dict(values), []
        for key in cls.EXPANDED:
            field = key.replace("-", "_")
            if used := [name for text in _texts(found.get(field)) for name in names(text)]:
                references += [(key, name) for name in used]
                found[field] = _expanded(found[field])
                if found[field] == "" and hasattr(cls, field):
                    del found[field]
        return {**found, "references": tuple(references)}

    def variables(self, *keys: str) -> list[str]:
        """Name the variables that these keys, or else all, were written with."""
        return [name for key, name in self.references if key in (keys or self.EXPANDED)]

    def required(self: T, table: str, *keys: str) -> T:
        """Return the table for use. These keys, or else all, must have their variables by now."""
        changes = {}
        for key in keys or self.EXPANDED:
            field = key.replace("-", "_")
            for text in (text for text in _texts(getattr(self, field)) if "${" in text):
                require(text, f"{table}.{key}".lstrip("."))
                changes[field] = _expanded(getattr(self, field))  # a noxfile has set it since it was read
        return dataclasses.replace(self, **changes) if changes else self


def _texts(value: Any) -> Iterable[str]:
    if isinstance(value, dict):
        return value.values()
    return [value] if isinstance(value, str) else value or ()


def _expanded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: expand(text) for name, text in value.items()}
    if isinstance(value, tuple):
        return tuple(expand(text) for text in value if expand(text) or not text)
    return expand(value)
