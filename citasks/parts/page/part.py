"""What the part `page` attaches to."""

from typing import TYPE_CHECKING

from citasks.core.part import Part

if TYPE_CHECKING:
    from citasks.core.reports.listener import MergeListener
    from citasks.core.reports.merge import Merge

PAGE = "index.html"


class PagePart(Part):
    merged_files = {
        PAGE: "content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    }

    def on_merge(self, merge: "Merge") -> "MergeListener":
        from citasks.parts.page.write import Page

        return Page()


PART = PagePart()
