"""Decides which cache tags of one repository can go, and deletes them."""

import datetime
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from citasks.core.base import console
from citasks.core.base.errors import UsageError
from citasks.parts.containers import github_packages
from citasks.parts.containers.image import CACHE_TAG
from citasks.parts.containers.registry import Registry, Repository, children_of


@dataclass(frozen=True)
class Tag:
    name: str
    digest: str
    children: tuple[str, ...] = ()
    created: datetime.datetime | None = None

    @property
    def is_ours(self) -> bool:
        return CACHE_TAG.fullmatch(self.name) is not None


def prune_images(repository: Repository, keep: int, in_use: Collection[str], *, delete: bool) -> None:
    if not repository.host:
        raise UsageError(
            f"{repository} names no registry, so it has no tags there.",
            'Name one, as in "ghcr.io/acme/ci". `docker image prune` removes local images.',
        )
    with Registry(repository) as registry:
        tags = _read_tags(registry)
        kept = reasons_to_keep(tags, keep, in_use)
        is_on_github = repository.host in github_packages.APIS
        if is_on_github and not kept:
            kept = dict.fromkeys(reasons_to_keep(tags, 1, ()), "GitHub does not delete the last tagged image")
        doomed = {tag.name: tag.digest for tag in tags if tag.name not in kept}
        _show_verdicts([tag for tag in tags if tag.is_ours], kept)
        gone = set(doomed)
        if delete and doomed and is_on_github:
            gone = github_packages.delete(registry, repository, set(doomed))
        elif delete:
            for digest in dict.fromkeys(doomed.values()):
                registry.delete(digest)
    for name in sorted(doomed.keys() - gone):
        console.say(f"{name} was left alone: an index lists it, or its image's tags have just changed.")
    count = f"{len(gone)} of {len(tags)} tags of {repository}"
    console.say(f"Deleted {count}." if delete else f"Would delete {count}. Pass --delete to do it.")


def reasons_to_keep(tags: Sequence[Tag], keep: int, in_use: Collection[str]) -> dict[str, str]:
    """Say why each tag that stays does so.

    Deletion is by digest, so a tag protects others with its digest.
    """
    dated = sorted(((tag.created, tag.name) for tag in tags if tag.is_ours and tag.created), reverse=True)
    reasons = {name: f"among the newest {keep}" for _, name in dated[:keep]}
    for tag in tags:
        if not tag.is_ours:
            reasons[tag.name] = "no cache tag"
        elif tag.name in in_use:
            reasons[tag.name] = "this checkout uses it"
        elif not tag.created:
            reasons[tag.name] = "its age is unknown"
    needed = {
        digest: tag.name for tag in tags if tag.name in reasons for digest in (*tag.children, tag.digest)
    }
    twins = {tag.name: f"shares a digest with {needed[tag.digest]}" for tag in tags if tag.digest in needed}
    return {**twins, **reasons}


def _read_tags(registry: Registry) -> list[Tag]:
    """Read all tags before anything is deleted, since one that cannot be read might protect any other."""
    names = registry.tags()
    tags = []
    with console.progress("reading tags", len(names)) as advance:
        for name in names:
            digest, manifest = registry.manifest(name)
            created = _read_creation_time(registry, manifest) if CACHE_TAG.fullmatch(name) else None
            tags.append(Tag(name, digest, children_of(manifest), created))
            advance(1)
    return tags


def _read_creation_time(registry: Registry, manifest: Mapping[str, Any]) -> datetime.datetime | None:
    if children := children_of(manifest):
        _, manifest = registry.manifest(children[0])
    if "config" not in manifest:
        return None
    stamp = str(registry.json_blob(manifest["config"]["digest"]).get("created"))
    # Engines write up to nine decimals and a Z, and Python 3.10 reads just six and no Z.
    stamp = re.sub(r"\.\d+", lambda decimals: decimals[0].ljust(7, "0")[:7], stamp).replace("Z", "+00:00")
    try:
        return datetime.datetime.fromisoformat(stamp).astimezone(datetime.timezone.utc)
    except (ValueError, OverflowError):
        return None


def _show_verdicts(tags: Sequence[Tag], kept: Mapping[str, str]) -> None:
    rows = [
        (
            f"{tag.created:%Y-%m-%d %H:%M}" if tag.created else "",
            tag.name,
            f"keep: {kept[tag.name]}" if tag.name in kept else "delete",
        )
        for tag in tags
    ]
    if rows:
        console.table(("created (UTC)", "tag", "verdict"), sorted(rows, reverse=True))
