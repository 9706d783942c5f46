"""How citasks and a fork server name the modules that are not to be preloaded."""

from typing import List

OWN_CODE = "the project's own modules"  # stands for them all


def lineage(name: str) -> List[str]:
    """List a module's packages, outermost first, and then the module. Each needs those before it."""
    parts = name.split(".")
    return [".".join(parts[: count + 1]) for count in range(len(parts))]
