"""The comments and small files that make a project's linters and formatters pass over what `init` writes.

They are added while copying, so that citasks' own repository is checked in full.
"""

import re

# Most tools read their mark only at the start of a line. ruff obeys flake8's marks and black's.
# PGH004 is its rule against the first line.
HEADER = (
    "# flake8: noqa  # isort: skip_file  # pylint: skip-file\n"
    "# flake8: noqa: PGH004\n"
    "# mypy: ignore-errors\n"
    "# fmt: off\n"
)
NO_COVER = "  # pragma: no cover"
FOLDER_FILES = {
    ".gitattributes": "* linguist-vendored linguist-generated gitlab-generated\n",
    ".ignore": "# For ruff: no comment silences its errors about an older target-version.\n*\n",
    ".prettierrc.yaml": (
        "# prettier needs no pragma in JSON, so it is told that those files are YAML.\n"
        "requirePragma: true\n"
        'overrides: [{ files: "*.json", options: { parser: yaml } }]\n'
    ),
    "__init__.pyi": f"{HEADER}# Makes this folder a package for mypy, but not for find_packages().\n",
}


def unlinted(source: str) -> str:
    """Add the header. Each line's own `noqa` goes, as ruff would still judge its spelling."""
    return HEADER + re.sub(r"(?m) +# noqa:\s[A-Z].*", "", source.removeprefix(HEADER))


def unmeasured(source: str) -> str:
    """Exclude each top-level statement from coverage, which has no mark for a whole file."""
    return re.sub(rf"(?m)^(?!.*{NO_COVER})(import |from |def |if |[\w, ]+ = ).*", rf"\g<0>{NO_COVER}", source)
