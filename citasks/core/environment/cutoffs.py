"""Holds uv's `exclude-newer`, for all packages, for one, or for an index, against other dates."""

import datetime
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from packaging.utils import canonicalize_name

from citasks.core.base.masking import without_credentials
from citasks.core.requirements.uv_config import Table

KEY, BY_PACKAGE = "exclude-newer", "exclude-newer-package"
UNITS = {"w": "weeks", "d": "days", "h": "hours", "m": "minutes", "s": "seconds"}


def has_any(settings: Table) -> bool:
    return bool(settings.get(KEY) or settings.get(BY_PACKAGE))


def no_later_than(settings: Table, as_of: datetime.datetime) -> dict[str, Any]:
    """Move each date that is later than `as_of` back to it. No package or index is exempt from that."""

    def capped(value: object) -> str:
        return f"{min(instant(value) or as_of, as_of):%Y-%m-%dT%H:%M:%SZ}"

    return {
        **settings,
        KEY: capped(settings.get(KEY)),
        BY_PACKAGE: {name: capped(value) for name, value in settings.get(BY_PACKAGE, {}).items()},
        "index": [
            {**index, KEY: capped(index[KEY])} if KEY in index else index
            for index in settings.get("index", ())
        ],
    }


def for_package(settings: Table, name: str, index_url: str) -> datetime.datetime | None:
    """Return the time after which uv takes no file of this package from this index."""
    by_package: Mapping[str, object] = {
        canonicalize_name(key): value for key, value in settings.get(BY_PACKAGE, {}).items()
    }
    value = settings.get(KEY)
    for index in settings.get("index", ()):
        if without_credentials(index["url"]).rstrip("/") == index_url.rstrip("/"):
            value = index.get(KEY, value)
    return instant(by_package.get(name, value))


def instant(value: object) -> datetime.datetime | None:
    """Read a day, a time, or a span such as "7 days" or "P7D", as uv does. `false` is no limit."""
    if not isinstance(value, str):
        return None
    with suppress(ValueError):  # a day lasts until the local midnight
        next_day = datetime.date.fromisoformat(value) + datetime.timedelta(days=1)
        return datetime.datetime.combine(next_day, datetime.time()).astimezone(datetime.timezone.utc)
    with suppress(ValueError):  # Python 3.10 reads neither "Z" nor every fraction of a second
        whole_seconds = re.sub(r"\.\d+", "", value).upper().replace("Z", "+00:00")
        return datetime.datetime.fromisoformat(whole_seconds).astimezone(datetime.timezone.utc)
    amounts = re.findall(r"(\d+(?:\.\d+)?) *([wdhms])", value.lower())
    span = datetime.timedelta(**{UNITS[unit]: float(number) for number, unit in amounts})
    return datetime.datetime.now(datetime.timezone.utc) - span if amounts else None
