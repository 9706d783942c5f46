"""What the part `remote` attaches to."""

from citasks.core.part import Part


class RemotePart(Part):
    needs = ("pipelines",)


PART = RemotePart()
