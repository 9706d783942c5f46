"""The task init."""

from invoke import Context

from citasks.core.command import command, project_root


@command(
    help={
        "provider": "Also write the pipeline file of github, azure, gitlab, buildkite, jenkins or circleci.",
        "from": "Pin a wheel (a path, a URL or citasks==X) or a git+ URL, in place of the vendored folder.",
        "one-file": "Vendor citasks as one wheel, in place of its source files.",
        "upgrade": "Replace the project's citasks with this one or --from's. Refuses to lose local edits.",
        "force": "With --upgrade: replace it in spite of local edits.",
        "dry-run": "Show the draft and what would be written, and change nothing.",
    }
)
def init(
    context: Context,
    provider: str = "",
    upgrade: bool = False,
    force: bool = False,
    dry_run: bool = False,
    from_: str = "",
    one_file: bool = False,
) -> None:
    """Vendor or pin citasks, and draft the configuration."""
    from citasks.parts.adopt.init import adopt
    from citasks.parts.adopt.vendoring import LAST_STEPS

    with LAST_STEPS:
        adopt(
            project_root(context),
            provider=provider,
            upgrade=upgrade,
            force=force,
            dry_run=dry_run,
            spec=from_,
            one_file=one_file,
        )
