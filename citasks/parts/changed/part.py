"""What the part `changed` attaches to."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from citasks.core.part import Flag, Part
from citasks.parts.changed.keys import ChangeKeys

if TYPE_CHECKING:
    from citasks.core.cell_run import Absence, CellRun

CHANGED = "--changed-since"


class ChangedPart(Part):
    keys = {"suite": ChangeKeys}
    flags = (Flag(CHANGED, "REF", may_be_empty=True),)  # outside pull requests it is empty

    def excuse(self, run: "CellRun") -> Mapping[str, "Absence"]:
        if CHANGED not in run.selection.flags:
            return {}
        from citasks.parts.changed.excuses import find_excuses

        return find_excuses(run, run.selection.flags[CHANGED])


PART = ChangedPart()
