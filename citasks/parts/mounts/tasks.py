"""The tasks mount-data and unmount-data."""

from invoke import Context

from citasks.core.command import CELL, DRY_RUN, NAME, Repeated, command, load_project


@command(needs_linux=True, help={**NAME, **CELL, **DRY_RUN}, iterable=["name"])
def mount_data(context: Context, name: Repeated = None, cell: str = "", dry_run: bool = False) -> None:
    """Mount the configured shares and folders."""
    from citasks.core.base import console
    from citasks.core.table_tasks import named_tables, try_each
    from citasks.parts.mounts import mounting
    from citasks.parts.mounts.keys import Mount, mounts_for, mounts_of

    def mount_table(mount: Mount) -> None:
        mounting.warn_if_in_checkout(mount, project.root)
        target = mounting.mount(mount, project.root, dry_run=dry_run)
        if not dry_run:
            console.say(f"{mount.name} is ready at {target}.")

    project = load_project(context)
    try_each(named_tables(project, cell, "mounts", name, mounts_of, mounts_for), mount_table)


@command(needs_linux=True, help={**NAME, **CELL, **DRY_RUN}, iterable=["name"])
def unmount_data(context: Context, name: Repeated = None, cell: str = "", dry_run: bool = False) -> None:
    """Undo mount-data, and leave other mounts alone."""
    from citasks.core.table_tasks import named_tables, try_each
    from citasks.parts.mounts import mounting
    from citasks.parts.mounts.keys import mounts_for, mounts_of

    project = load_project(context)
    inner_first = reversed(named_tables(project, cell, "mounts", name, mounts_of, mounts_for))
    try_each(inner_first, lambda mount: mounting.unmount(mount, project.root, dry_run=dry_run))
