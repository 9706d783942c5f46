"""What the part `shell` attaches to."""

from citasks.core.part import Part


class ShellPart(Part):
    """It has only a task."""


PART = ShellPart()
