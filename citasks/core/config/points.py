"""Reads the axes of a matrix block, and lists its points: their product, less what `exclude` names."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from citasks.core.base import host, masking, torch_releases
from citasks.core.base.errors import did_you_mean
from citasks.core.base.gpu_vendors import VENDORS
from citasks.core.base.masking import credentials
from citasks.core.base.version import python_series, release_numbers
from citasks.core.config import schema
from citasks.core.config.axes import LATEST, PACKAGES, VARIABLES, Axes, short_name
from citasks.core.config.schema import Invalid, Version
from citasks.core.config.suites import PYTHON_FORM

Point = dict[str, str]  # a value for each of a block's axes, as it is written

MOST_COMBINATIONS = 100_000  # of one block, before `exclude`
FORMS = {
    "python": PYTHON_FORM,
    "torch": (
        r"\d+\.\d+(\.\d+)?|nightly|latest|installed",
        'Write "1.11", "1.11.0", "nightly", "latest" or "installed"; the build goes in `cuda`.',
    ),
    "cuda": (
        "|".join(["cpu", *(vendor.cuda_form for vendor in VENDORS.values())]),
        f"""Write "cpu", {", or ".join(vendor.cuda_example for vendor in VENDORS.values())}.""",
    ),
    "variant": (r"[A-Za-z]\w*", 'Use letters, digits and _, as in "oldest".'),
    "os": ("|".join(host.SYSTEMS), f"Write one of {', '.join(host.SYSTEMS)}."),
}
PACKAGE_FORM = (
    r"\d+(\.\d+)*((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?|latest|git\+(https?|ssh|file)://\S+",
    'Write "4.57", "4.57.1", "latest" or "git+https://example.com/repository@main".',
)
# A block's own keys, each with its meaning for the JSON schema and the manual.
KEYS = {
    "python": 'Quoted versions: `["3.10", "3.14t"]`. Default: the running one.',
    "torch": 'Versions: `["2.13", "2.9.1", "latest", "nightly", "installed"]`. Default: not managed.',
    "cuda": 'Builds of torch: `["cpu", "13.0", "rocm6.4"]`. Default: as on the index; CPU if nightly.',
    "variant": "A label for cells whose other axes agree.",
    "os": 'Systems: `["linux", "linux-arm", "macos", "windows"]`.',
    PACKAGES: 'An axis for each package: `{ transformers = ["4.57", "latest"] }`.',
    VARIABLES: 'An axis for each variable: `{ BACKEND = ["torch", "jax"] }`.',
    "exclude": 'Combinations to remove: `[{ os = "macos", python = "3.12" }]`.',
}


def list_points(block: Mapping[str, Any], path: str) -> list[Point]:
    if "cuda" in block and "torch" not in block:
        raise Invalid(
            f"{path}.cuda", "it picks a build of torch, and this block has no torch.", "Add `torch`."
        )
    axes = {axis: _read_values(block[axis], FORMS[axis], f"{path}.{axis}") for axis in FORMS if axis in block}
    for axis, values in (*_read_packages(block, path), *_read_variables(block, path)):
        if short_name(axis) in (*FORMS, *map(short_name, axes)):
            raise Invalid(f"{path}.{axis}", "another axis has this name.", "Remove it.")
        axes[axis] = values
    if math.prod(map(len, axes.values())) > MOST_COMBINATIONS:
        raise Invalid(path, f"it has more than {MOST_COMBINATIONS:,} combinations.", "List fewer values.")
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    return _exclude_points(points, block.get("exclude", []), f"{path}.exclude")


def show_value(axis: str, value: str) -> str:
    """Spell a value for names and reports. Of a repository's URL, which may hold a login, that is little."""
    if not (axis.startswith(PACKAGES) and value.startswith("git+")):
        return value
    path = value.partition("#")[0].split("/", 3)[-1]
    return "git" + "".join(path.partition("@")[1:])


def spell_requirement(package: str, value: str) -> str:
    if value == LATEST:
        return package
    if value.startswith("git+"):
        return f"{package} @ {value}"
    is_series = re.fullmatch(r"\d+(\.\d+)?", value)
    return f"{package}=={value}.*" if is_series else f"{package}=={value}"


def _read_values(given: object, form: tuple[str, str], path: str) -> tuple[str, ...]:
    values: tuple[str, ...] = schema.convert(tuple[Version, ...], given, path)
    if not values:
        raise Invalid(path, "an empty list gives no cells.", form[1])
    for value in values:
        if not re.fullmatch(form[0], value):
            raise Invalid(path, f"{masking.without_credentials(value)!r} is not valid here.", form[1])
    return values


def _read_packages(block: Mapping[str, Any], path: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    for name, given in schema.as_table(block.get(PACKAGES, {}), f"{path}.{PACKAGES}").items():
        where = f"{path}.{PACKAGES}.{name}"
        if not re.fullmatch(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", name, re.ASCII):
            raise Invalid(
                where, "this is no package's name.", "Give the name alone, and extras in `install`."
            )
        package = normalize_name(name)
        if package == "torch" or ("torch" in block and package in torch_releases.COMPANIONS):
            raise Invalid(where, "the axis `torch` decides this package.", "Use that axis alone.")
        yield f"{PACKAGES}.{package}", _read_values(given, PACKAGE_FORM, where)


def _read_variables(block: Mapping[str, Any], path: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    for name, given in schema.as_table(block.get(VARIABLES, {}), f"{path}.{VARIABLES}").items():
        where = f"{path}.{VARIABLES}.{name}"
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise Invalid(where, "this is no variable's name.", "Use letters, digits and _.")
        values = _read_texts(given, where)
        if not values:
            raise Invalid(where, "an empty list gives no cells.", "List the variable's values.")
        if any(
            credentials.in_variable(name, value) or credentials.in_urls(value, is_in_use=False)
            for value in values
        ):
            problem = "a value holds a credential, and would become part of its cell's name."
            raise Invalid(where, problem, "Pass it in the environment, and list its name under `secrets`.")
        yield f"{VARIABLES}.{name}", values


def _read_texts(given: object, path: str) -> tuple[str, ...]:
    """Read one value or several. As in `env`, a whole number needs no quotes."""
    listed = given if isinstance(given, list) else [given]
    texts: tuple[str, ...] = schema.convert(
        tuple[str, ...], [str(value) if type(value) is int else value for value in listed], path
    )
    return texts


def normalize_name(package: str) -> str:
    """Do as `packaging` does, which is too slow to import for a listing."""
    return re.sub(r"[-_.]+", "-", package).lower()


def _exclude_points(points: list[Point], entries: object, path: str) -> list[Point]:
    excluded: set[int] = set()
    for index, entry in enumerate(entries if isinstance(entries, list) else [entries]):
        where = f"{path}[{index}]"
        wanted = _read_exclusion(schema.as_table(entry, where), points, where)
        excluded.update(
            number
            for number, point in enumerate(points)
            if all(point[axis] in values for axis, values in wanted.items())
        )
    if len(excluded) == len(points):
        raise Invalid(path, "it leaves this block no cell.", "Narrow its entries, or remove the block.")
    return [point for number, point in enumerate(points) if number not in excluded]


def _read_exclusion(entry: Mapping[str, Any], points: list[Point], path: str) -> dict[str, tuple[str, ...]]:
    """Return the values by axis. Each must be among the block's, so the entry matches some point."""
    axes = {short_name(axis): axis for axis in points[0]}
    wanted = {}
    for name, given in entry.items():
        where, axis = f"{path}.{name}", axes.get(name) or axes.get(normalize_name(name))
        if axis is None:
            raise Invalid(where, "this block has no such axis.", did_you_mean(name, axes))
        is_text = axis.startswith(VARIABLES)
        wanted[axis] = (
            _read_texts(given, where) if is_text else schema.convert(tuple[Version, ...], given, where)
        )
        known = dict.fromkeys(point[axis] for point in points)
        for value in wanted[axis] or ["[]"]:
            if value not in known:
                raise Invalid(where, f"{value!r} matches no cell of this block.", did_you_mean(value, known))
    return wanted


def check_wheel_exists(axes: Axes, path: str) -> None:
    if axes.os == "macos" and axes.gpu_vendor:
        raise Invalid(path, f"torch has no {axes.build} build for macOS.", "Remove that cell with `exclude`.")
    releases = torch_releases.matching(axes.torch)
    listed = (python for release in releases for python in (*release.pythons, *release.free_threaded))
    pythons = sorted(dict.fromkeys(listed), key=release_numbers)
    if releases and python_series(axes.python) not in pythons:
        raise Invalid(
            path,
            f"torch {axes.torch} has no wheel for Python {axes.python}; it has for {', '.join(pythons)}.",
            "Change one of the two, or remove that cell with `exclude`.",
        )
