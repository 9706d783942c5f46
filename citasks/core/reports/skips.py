"""Counts skipped tests by their reasons, and words what is said of them."""

from collections import Counter
from collections.abc import Mapping

from citasks.core.base.results import Case
from citasks.core.reports.sections import Section
from citasks.core.reports.text import tidy

MOST_COUNTED = 10_000  # distinct reasons, which may each hold a test's own name
MOST_STORED = 100
MOST_SHOWN = 5
LONGEST_REASON = 200
OTHERS = "other reasons"
LIMIT_ADVICE = "See the reasons for skipping. Give those tests what they lack, or raise `max-skipped`."


def word_reason(case: Case) -> str:
    reason = tidy(case.message.strip().partition("\n")[0], LONGEST_REASON) or "no reason given"
    return f"{reason} (a whole module)" if case.is_collection else reason


def count_skip(reasons: Counter[str], case: Case) -> None:
    if case.is_skip:
        reason = word_reason(case)
        reasons[reason if reason in reasons or len(reasons) < MOST_COUNTED else OTHERS] += 1


def keep_commonest(reasons: Mapping[str, int], most: int = MOST_STORED) -> dict[str, int]:
    """Order the reasons by their counts. The rest stand last, as one, so the sum stays the same."""
    named = sorted(reasons.keys() - {OTHERS}, key=lambda reason: (-reasons[reason], reason))
    kept = {reason: reasons[reason] for reason in named[:most]}
    rest = sum(reasons.values()) - sum(kept.values())
    return kept | ({OTHERS: rest} if rest else {})


def describe_skips(reasons: Mapping[str, int]) -> Section:
    rows = [[count, reason] for reason, count in keep_commonest(reasons, MOST_SHOWN).items()]
    return Section(heading="Reasons for skipping", table=[["skips", "reason"], *rows]) if rows else Section()
