"""What the part `bundle` attaches to."""

from citasks.core.part import Part


class BundlePart(Part):
    needs = ("data", "mounts")


PART = BundlePart()
