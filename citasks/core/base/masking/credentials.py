"""Finds the credentials in a variable, by its name and by the form of its value."""

import os
import re

from citasks.core.base.masking.search import is_words

CREDENTIALS = re.compile(r"(?<=://)(?!git@)[^/\s]+(?=@)")  # the `user:password` or token in a URL
_LOGIN_WITH_SLASH = re.compile(r"(?<=://)[\w.-]*:(?!\d+/)[^\s@/]*/[^\s@]*(?=@)")
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]+)=["']?(?=([^\s&;"']+))""")
_PLACEHOLDER = re.compile(r"<.*>|\$[{(].*[)}]")  # a tokenizer's <image>, or a variable that is not filled in

# Words that may also end a longer word, as in PGPASSWORD and SYSTEM_ACCESSTOKEN.
ENDINGS = ("TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "APIKEY", "ACCESSKEY", "SECRETKEY")
WORDS = {
    *("KEY", "KEYS", "PRIVATEKEY", "SECRETS", "CREDENTIAL", "CREDENTIALS", "CREDS", "AUTH", "AUTHORIZATION"),
    *("PASS", "SSHPASS", "PSW", "PW", "PWD", "PAT", "JWT", "SAS", "SIG", "SIGNATURE", "WEBHOOK"),
}
_OTHER_KEY = re.compile(r"\b(CACHE|PUBLIC|PUB|SORT|PARTITION|PROJECT|METRIC) KEYS?\b")
_GPG_FINGERPRINTS = re.compile(r"\w*GPG_KEY\w*=([0-9A-F]{8,40}\b\s*)+")  # Python's own image sets one


def in_variable(name: str, value: str) -> list[str]:
    """List the value if it is a credential, or else those that it assigns, as in `host=db password=...`."""
    if _is_credential(name, value.strip()):
        return [value]
    return [assigned for key, assigned in _ASSIGNMENT.findall(value) if _is_credential(key, assigned)]


def in_urls(text: str, *, is_in_use: bool) -> list[str]:
    """List the passwords of URLs, and the tokens that stand in place of a user."""
    found = []
    for login in CREDENTIALS.findall(text) + _LOGIN_WITH_SLASH.findall(text):
        user, _, password = login.partition(":")
        if _has_token(user):
            found.append(user)
        if not is_ordinary(password):
            found.append(password)
        elif is_in_use and not is_ordinary(login):
            found.append(login)
    return [secret for secret in found if "${" not in secret]


def is_ordinary(value: str) -> bool:
    """Say whether a value is as short as `test123`, `postgres` or `input_ids`, which any text may have."""
    return len(value) < (10 if re.fullmatch("[a-z_]+", value) else 8)


def _is_credential(name: str, value: str) -> bool:
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)  # _authToken
    words = _OTHER_KEY.sub("OTHER", " ".join(re.findall("[A-Z]+", parted.upper()))).split()
    meant = [word in WORDS or word.endswith(ENDINGS) for word in words]
    if not any(meant) or is_ordinary(value) or _PLACEHOLDER.fullmatch(value) or _is_path(value):
        return False
    return (meant[-1] or _has_token(value)) and not _GPG_FINGERPRINTS.fullmatch(f"{name}={value}")


def _has_token(value: str) -> bool:
    return not all(map(is_words, re.findall("[A-Za-z0-9]{12,}", value)))


def _is_path(value: str) -> bool:
    looks_like_one = value.startswith(("/", "~/", "./")) and is_words(value.lstrip("~"))
    return looks_like_one or os.path.exists(value)  # noqa: PTH110 (Path.exists raises for a long key)
