"""Spells a secret in the ways in which programs print it."""

import base64
import html
import json
import os
import re
from collections.abc import Iterator
from urllib.parse import quote, quote_plus, unquote

SHORTEST_SECRET = 4  # masking anything shorter would shred every log

# What a secret shares with ordinary text. It is masked only together with the whole secret, or a line of it.
PUBLIC = re.compile(
    r"""
      -----(?:BEGIN|END)[A-Z0-9 ]+-----
    # A URL up to its host, except the password. Where a password or signature guards it, the path too,
    # up to anything that looks like a token.
    | \b[a-z][a-z0-9+]*:// (?:(?:[^/\s:@]{0,15}:)?([^/\s]+)@)? [\w.-]*(?::\d+)?
      (?(1)(?:(?!(?=[\w-]{0,40}\d)[\w-]{16})[^\s?"])*|(?:[^\s?"]*(?=\?\S*(?:sig|Signature)=))?)
    # The fields of a SAS, of a signed S3 URL and of a connection string, and the name of the secret one.
    | (?:^|[?&;]) (?: (?:s[vrptesi]|s[ir]p|spr|srt|ses|sk[a-z]+|X-Amz-(?:Algorithm|Date|Expires|SignedHeaders)
                        |DefaultEndpointsProtocol|AccountName|EndpointSuffix)=[^&;\s]*
                    | (?i:[a-z_-]*(?:sig|signature|token|key|endpoint))=(?=[^=]) )
    # The keys of JSON, YAML and INI, indentation, and what describes a service account.
    | "?[\s{},]*"(?:type|project_id|client_email|universe_domain|(?:auth|token)_uri|\w+_cert_url)":\s*"[^"]*"
    | "?[\s{},]*"[^"\s]+"\s*:\s*(?:"(?![^"\s]+"\s*:))?
    | \n[ \t-]*[a-z][\w-]*(?::|\ =)(?=\s)
    | \s{3,}
    """,
    re.VERBOSE,
)


def units(value: str) -> list[str]:
    """List what is masked however short it is: the value, its lines, and a SAS token's signature."""
    lines = [line for line in value.splitlines() if re.search(r"\w", "".join(private_pieces(line, 1)))]
    signatures = re.findall(r"(?:^|[?&])sig=([^&\s]+)", value)
    stripped = (unit.strip() for unit in (value, *lines, *signatures))
    return [unit for unit in stripped if len(unit) >= SHORTEST_SECRET]


def whole_spellings(value: str) -> set[str]:
    """Spell each of the value's units as it is, URL-decoded and URL-encoded."""
    forms = {form for unit in units(value) for form in (unit, unquote(unit), url_encoded(unit))}
    return {form for form in forms if len(form) >= SHORTEST_SECRET}


def private_pieces(value: str, shortest: int) -> list[str]:
    if value.startswith("/") and os.path.exists(value):  # noqa: PTH110
        return []  # a key file's path starts as other paths do
    return [piece for piece in PUBLIC.split(value) if piece and len(piece) >= shortest]


def escaped(text: str) -> set[str]:
    """Spell `text` as repr, JSON, XML and URLs do, and as one of them spells another's result."""
    forms = {text, unquote(text)}
    for _ in range(2):
        forms |= {again for form in forms for again in _escaped_once(form)}
    return forms


def in_base64(text: str) -> set[str]:
    """Return the characters of base64 that `text` alone decides, whatever stands before and after it."""
    forms = set()
    for plain in {text, unquote(text)}:
        content = plain.encode(errors="replace")
        for offset, first in enumerate((0, 2, 3)):
            last = (offset + len(content)) * 8 // 6
            for encode in (base64.b64encode, base64.urlsafe_b64encode):
                forms.add(encode(bytes(offset) + content)[first:last].decode())
    return forms


def url_encoded(text: str) -> str:
    return quote(text, safe="", errors="replace")


def _escaped_once(text: str) -> Iterator[str]:
    for literal in (repr(text), ascii(text), repr(text.encode(errors="replace"))[1:]):
        yield from (literal[1:-1], re.sub(r"(?<!\\)'", r"\'", literal[1:-1]))
    yield from (json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1])
    xml = html.escape(text, quote=False)
    yield from (xml, xml.replace('"', "&quot;"), html.escape(text))
    yield from (url_encoded(text), quote(text, errors="replace"), quote_plus(text, errors="replace"))
