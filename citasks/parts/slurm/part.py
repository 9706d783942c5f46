"""What the part `slurm` attaches to."""

from citasks.core.part import Part
from citasks.parts.slurm.keys import SlurmKeys


class SlurmPart(Part):
    needs = ("pipelines", "remote", "resume")
    keys = {"project": SlurmKeys}


PART = SlurmPart()
