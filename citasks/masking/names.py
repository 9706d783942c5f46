"""Tells from a variable's name whether it holds a credential."""

import re

# These may also end a longer word, as in PGPASSWORD and SYSTEM_ACCESSTOKEN.
ENDINGS = (
    "TOKEN",
    "SECRET",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "APIKEY",
    "ACCESSKEY",
    "SECRETKEY",
    "PRIVATEKEY",
)
WORDS = {"PAT", "PASS", "SSHPASS", "SECRETS", "CREDENTIAL", "CREDENTIALS", "CREDS", "JWT", "SAS", "WEBHOOK"}
# These count only as the last word after another: MYSQL_PWD, and not PWD or SSH_AUTH_SOCK.
LAST_WORDS = {"PWD", "PW", "AUTH", "AUTHORIZATION"}
PAIRS = {("CONNECTION", "STRING"), ("AUTH", "CONFIG"), ("AUTH", "HEADER")}
# Caches, tables and buckets have keys too, so KEY counts only after one of these.
KINDS_OF_KEY = {
    *("ACCESS", "ACCOUNT", "ADMIN", "API", "APP", "AUTH", "CLIENT", "DEPLOY", "ENCRYPTION", "LICENSE"),
    *("MASTER", "PRIVATE", "SERVICE", "SIGNING", "SSH", "STORAGE", "SUBSCRIPTION"),
    *("ANTHROPIC", "AWS", "AZURE", "COMET", "HF", "KAGGLE", "NGC", "OPENAI", "WANDB"),
}
# A name that ends in one of these tells where a credential is, or what it is like.
ABOUT = {
    "DIR",
    "ENDPOINT",
    "ENV",
    "FILE",
    "HELPER",
    "NAME",
    "PATH",
    "TYPE",
    "URI",
    "URL",
    "USER",
    "USERNAME",
    "VERSION",
}
OF_TOKENIZERS = {"BOS", "CLS", "EOS", "MASK", "PAD", "SEP", "STOP", "UNK"}


def is_credential_name(name: str) -> bool:
    """Say whether whole words of a variable's name plainly mean a credential."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)  # _authToken
    words = re.findall("[A-Z]+", parted.upper())
    if not words or (words[-1] in ABOUT and not {"SAS", "WEBHOOK"} & set(words)):
        return False
    if len(words) > 1 and words[-1] in LAST_WORDS:
        return True
    return any(map(_means_credential, ["", *words], words))


def _means_credential(before: str, word: str) -> bool:
    if word == "KEY":
        return before in KINDS_OF_KEY
    if word == "TOKEN":
        return before not in OF_TOKENIZERS
    return word in WORDS or word.endswith(ENDINGS) or (before, word) in PAIRS
