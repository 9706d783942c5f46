"""What the part `adopt` attaches to."""

from citasks.core.part import Part


class AdoptPart(Part):
    needs = ("pipelines",)


PART = AdoptPart()
