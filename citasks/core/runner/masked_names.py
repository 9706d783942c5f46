"""Masks the secrets in test ids and file names."""

from citasks.core.base import masking


class MaskedNames(dict[str, str]):
    """Maps each name to its masked form. Names that differ only in a secret are numbered, to stay apart."""

    def __init__(self) -> None:
        super().__init__()
        self._counts: dict[str, int] = {}

    def __missing__(self, name: str) -> str:
        masked = masking.mask(name)
        if masked != name:
            count = self._counts[masked] = self._counts.get(masked, 0) + 1
            if count > 1:
                masked += f"-{count}"
        self[name] = masked
        return masked
