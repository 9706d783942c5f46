import base64
import html
import json
import pprint
import random
import sys
import textwrap
from urllib.parse import quote, quote_plus
from xml.sax.saxutils import escape, quoteattr

import pytest
from hypothesis import given
from hypothesis import strategies as st

from citasks.core.base import masking
from citasks.core.base.errors import CitasksError
from citasks.core.environment.lock import Lock, public_url
from citasks.core.environment.saved_lock import SavedLock

pytestmark = pytest.mark.quick

TOKEN = "zz_Q1w2E3r4T5y6U7i8O9p0A1s2D3f4G5h6J7"
WORDY = "acme-training-bot-9f3a"
BODY = base64.encodebytes(random.Random(1).randbytes(2300)).decode()
KEY = f"-----BEGIN PRIVATE KEY-----\n{BODY}-----END PRIVATE KEY-----\n"
ACCOUNT = {"type": "service_account", "private_key": KEY, "token_uri": "https://oauth2.example.com/token"}
SPELLINGS = [
    *(str, repr, ascii, json.dumps, html.escape, escape, quoteattr, quote, quote_plus),
    lambda text: repr(text.encode()),
    lambda text: repr(text + "'\""),
    lambda text: json.dumps(repr(text)),
    lambda text: escape(repr(text)),
    lambda text: pprint.pformat(text, width=20),
    lambda text: textwrap.fill(text, 11),
    lambda text: f"{text[:12]}...{text[-13:]}",
]


def leaked(secret, text):
    return [
        secret[start : start + 8] for start in range(len(secret) - 7) if secret[start : start + 8] in text
    ]


@pytest.mark.parametrize("spell", SPELLINGS)
@pytest.mark.parametrize("secret", [TOKEN, "Zq'7\"k<9>x&4\\é+/ 2=w%;Kp3vN8", BODY.strip()])
def test_no_long_part_survives_in_any_spelling(secret, spell):
    masking.add_secret(secret)
    assert leaked(secret, masking.mask(spell(secret))) == []
    if "\n" not in secret and spell in SPELLINGS[:-3]:
        assert leaked(spell(secret), masking.mask(spell(secret))) == []


@given(
    st.text("ab€ \n", max_size=9),
    st.integers(0, len(TOKEN) - 8),
    st.integers(8, 40),
    st.text("é.", max_size=5),
)
def test_a_part_is_masked_wherever_it_stands_and_its_neighbours_stay(before, start, length, after):
    masking.add_secret(TOKEN)
    assert masking.mask(before + TOKEN[start : start + length] + after) == f"{before}***{after}"


def test_a_short_secret_is_masked_when_escaped():
    masking.add_secret('a"<b')
    assert masking.mask('a"<b a\\"<b a&quot;&lt;b') == "*** *** ***"


@pytest.mark.parametrize(
    ("secret", "ordinary"),
    [
        (
            f"sv=2022-11-02&sp=rl&se=2030-01-01T00:00:00Z&spr=https&sig={TOKEN}",
            "sv=2022-11-02&sp=rl 2030-01-01T00",
        ),
        (
            f"https://__token__:{TOKEN}@pypi.example.com/simple/",
            "__token__ https://pypi.example.com/simple/six",
        ),
        (f"https://svc:Zx81kqPw77Lm@db.example.com/hooks/{TOKEN}", "https://db.example.com/hooks/"),
        (f"https://hooks.example.com/{TOKEN}", "see https://hooks.example.com/"),
        (
            f"https://a.example.net/models/a.zip?sv=2022-11-02&sig={TOKEN}",
            "https://a.example.net/models/a.zip",
        ),
        (
            f"AccountName=datasets;AccountKey={TOKEN};EndpointSuffix=core.windows.net",
            "datasets.core.windows.net",
        ),
        (f"access_token={TOKEN}", "no access_token given"),
        (f"{KEY}{TOKEN}", "-----BEGIN CERTIFICATE-----\n-----BEGIN PRIVATE KEY-----\n----------"),
        (
            json.dumps({**ACCOUNT, "id": TOKEN}, indent=2),
            '{\n  "type": "service_account",\n  "private_key": 1',
        ),
        (
            json.dumps({"auths": {"registry.example.com": {"auth": TOKEN}}}),
            '{"auths": {"registry.example.com"',
        ),
        (f"users:\n- user:\n        client-key-data: {TOKEN}", "def f():\n        client-key-data"),
    ],
)
def test_what_a_secret_shares_with_ordinary_text_stays(secret, ordinary):
    masking.add_secret(secret)
    assert masking.mask(ordinary) == ordinary
    assert masking.mask(secret.strip()) == "***"
    assert masking.mask(f"'{TOKEN[:9]}...{TOKEN[-9:]}'") == "'***...***'"


def test_the_path_of_a_key_file_does_not_mask_other_paths(tmp_path):
    masking.add_secret(str(tmp_path))
    assert masking.mask(f"{tmp_path.parent}/other {tmp_path}") == f"{tmp_path.parent}/other ***"


def test_the_fingerprint_of_a_gpg_key_is_no_secret():
    masking.add_variables({"GPG_KEY": "0123456789ABCDEF0123456789ABCDEF01234567"})
    assert not masking.secrets()


def test_a_long_key_is_announced_line_by_line():
    masking.add_secret(KEY)
    assert set(BODY.split()) <= set(masking.secrets())
    assert len(masking.secrets()) < 100


@pytest.mark.parametrize(
    "name",
    [
        "HF_TOKEN",
        "AWS_SECRET_ACCESS_KEY",
        "WANDB_API_KEY",
        "PGPASSWORD",
        "GH_PAT",
        "SYSTEM_ACCESSTOKEN",
        "GEMINI_KEY",
        "GCP_SA_KEY",
        "S3_KEY",
        "GPG_KEY",
        "SIGNING_KEY",
        "SSH_KEY",
        "SUPABASE_SERVICE_ROLE_KEY",
        "API_KEYS",
        "NEXUS_PSW",
        "SECRET_KEY_BASE",
        "MYSQL_PWD",
        "HF_TOKEN_READ",
        "TOKEN2",
        "npm_config__authToken",
        "DB_PASS",
        "SLACK_WEBHOOK_URL",
        "ACTIONS_ID_TOKEN_REQUEST_TOKEN",
        "DOCKER_AUTH_CONFIG",
    ],
)
def test_a_credential_is_masked_by_its_name(name):
    masking.add_variables({name: TOKEN})
    assert masking.mask(TOKEN) == "***"


@pytest.mark.parametrize(
    "name",
    [
        "TOKENIZERS_PARALLELISM",
        "TOKENIZERS_VERSION",
        "MAX_TOKENS",
        "KEYPOINTS",
        "OLDPWD",
        "CACHE_KEY",
        "SSH_PUBLIC_KEY",
        "BYPASS",
        "PATH",
        "GIT_ASKPASS",
    ],
)
def test_other_names_are_no_credentials(name):
    masking.add_variables({name: TOKEN})
    assert masking.mask(TOKEN) == TOKEN


@pytest.mark.parametrize(
    "variable",
    [
        "HF_TOKEN=true",
        "HF_TOKEN=$(hf.token)",
        "HF_TOKEN=/run/secrets/hub-token",
        "HF_TOKEN_PATH=~/.cache/huggingface/token",
        "PGPASSWORD=postgres",
        "POSTGRES_PASSWORD=test123",
        "DATABASE_URL=postgres://postgres:postgres@localhost",
        "REGISTRY=https://example.com:8443/npm/@scope",
        "FORWARD_PASS_DTYPE=bfloat16",
        "HF_TOKEN_CLASSIFICATION_MODEL=dslim/bert-base-NER",
        "TOKEN_MODEL=bert-base-uncased",
        "TOKEN_CLASS=AutoModelForTokenClassification",
        "IMAGE_TOKEN=<image>",
        "EOT_TOKEN=<|eot_id|>",
        "PASS_RATE=95.00%",
        "INPUT_KEY=input_ids",
        "SECRET_NAME=hub-upload-token",
    ],
)
def test_an_ordinary_value_is_no_credential(variable):
    name, value = variable.split("=")
    masking.add_variables({name: value})
    assert not masking.known()


@pytest.mark.parametrize("password", ["Sunshine-4821", "839201748392", "qzvkxmwpfj", "k9X2mQ7v"])
def test_a_password_is_masked_though_it_looks_like_words(password):
    masking.add_variables({"DB_PASSWORD": password})
    assert masking.mask(f"login with {password} failed") == "login with *** failed"


@pytest.mark.parametrize(
    "form",
    [
        "host=db password={} user=ci",
        "host=db password='{}'",
        "jdbc:sqlserver://db;user=ci;password={};encrypt=true",
        "AccountName=datasets;AccountKey={}",
        "-q --hf-token={}",
        "--index=https://example.com/simple?token={}",
        "postgres://a:{}@h/db",
    ],
)
def test_a_credential_inside_a_value_is_masked(form):
    value = form.format("Jd7x/P2mQ9rL4")
    masking.add_variables({"OPTIONS": value})
    assert masking.mask(value) == form.format("***")


@pytest.mark.parametrize(
    ("url", "masked"),
    [
        (f"https://ci:{TOKEN}@example.com/simple", "https://ci:***@example.com/simple"),
        (f"https://{TOKEN}@example.com/simple", "https://***@example.com/simple"),
        (f"https://{TOKEN}:x-oauth-basic@example.com", "https://***:***@example.com"),
        (f"https://example.com/a?v=1&sig={TOKEN}", "https://example.com/a?v=1&sig=***"),
        ("https://contoso-research@example.com/contoso-research",) * 2,
    ],
)
def test_the_login_in_any_variables_url_is_masked(url, masked):
    masking.add_variables({"PIP_INDEX_URL": url})
    assert masking.mask(url) == masked


def test_a_short_token_in_place_of_a_user_is_masked_in_a_url_that_is_used():
    masking.add_variables({"BUILD_REPOSITORY_URI": "https://team2024@example.com/team2024"})
    masking.add_credentials("https://token123@example.com/simple")
    assert masking.mask("team2024 token123") == "team2024 ***"


def test_a_provider_is_not_told_what_only_stands_in_the_environment():
    masking.add_variables({"HF_TOKEN": TOKEN})
    assert masking.secrets() == ()


@pytest.mark.parametrize(
    ("secret", "ordinary"),
    [
        (WORDY, "tests/test_training.py::test_acme-training[bot]"),
        (WORDY, "Starting training...\ntraining is done"),
        ("test_training_x7k2", "tests/test_training.py"),
        ("training-bot-9f3a", "Starting training... done"),
        ("acmeTrainingBot9f3a", "class TestTrainingBatch"),
        ("resnet50-uploader-x7k2", "test_resnet50.py"),
        ("9f3a17c204815162342be7d0a1c5", "loss=0.04815162342 commit 77e17c20481fe"),
    ],
)
def test_a_word_or_number_inside_a_secret_stays(secret, ordinary):
    masking.add_secret(secret)
    assert masking.mask(f"{ordinary} {secret}") == f"{ordinary} ***"


@pytest.mark.parametrize("spell", SPELLINGS)
@pytest.mark.parametrize(
    "secret", [WORDY, "correct horse battery staple again", "qwertyuiopasdfghjklzxcvbnmqaz"]
)
def test_a_secret_of_words_is_masked_when_abbreviated_or_wrapped(secret, spell):
    masking.add_secret(secret)
    assert leaked(secret, masking.mask(spell(secret))) == []


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])
@pytest.mark.parametrize("user", ["", "a:", "ci:", "bot:", "u" * 49 + ":"])
@pytest.mark.parametrize("secret", [TOKEN, "k?>~k?>~k?>~9~~?", "hunter2"])
def test_base64_is_masked_at_every_alignment(secret, user, encode):
    masking.add_secret(secret)
    encoded = encode(f"{user}{secret}\n".encode()).decode()
    start = len(encode(user.encode()).rstrip(b"=\n"))
    assert "***" in masking.mask(encoded)
    assert leaked(encoded[start:].rstrip("=\n"), masking.mask(encoded)) == []


def test_a_lock_has_a_variable_where_a_url_has_a_secret():
    masking.add_variables({"MIRROR_TOKEN": TOKEN})
    masking.add_secret("postgres", "PGPASSWORD")
    masking.add_secret("from-pip-conf-7x9q")
    url = f"https://ci:pw@example.com/{TOKEN}/from-pip-conf-7x9q/postgres-1.whl"
    assert public_url(url) == "https://example.com/${MIRROR_TOKEN}/${CITASKS_SECRET}/postgres-1.whl"


def test_a_bundle_whose_requirements_have_a_mask_still_serves():
    saved = SavedLock(Lock(()), {"requirements": ["a @ https://example.com/***/a.whl"]}, is_of_bundle=True)
    saved.compare({"requirements": ["a @ https://example.com/${MIRROR_TOKEN}/a.whl"], "files": []})
    with pytest.raises(CitasksError, match="made for another checkout"):
        saved.compare({"requirements": ["a @ https://example.com/${MIRROR_TOKEN}/b.whl"], "files": []})


def test_unfinished_output_waits_only_where_a_secret_could_be_cut():
    masking.add_secret(TOKEN)
    assert masking.may_be_cut(f"token: {TOKEN[:5]}")
    assert masking.may_be_cut(f"token: {TOKEN[:1]}")
    assert masking.may_be_cut(f"token: {TOKEN[:20]}")
    for progress in (
        "tests/test_a.py ...",
        "tests/test_a.py ..s",
        "tests/test_a.py .E",
        "3.5it/s",
        "epoch 1",
    ):
        assert not masking.may_be_cut(progress)


def test_pytests_own_shortening_and_diffs_give_nothing_away(workspace):
    workspace.configure('[tool.citasks]\nsecrets = ["HUB"]\nsuites.s.pytest = "test_a.py"')
    checks = 'import os\ndef test_a(): assert {"a": "Bearer " + os.environ["HUB"]} == {}\n'
    workspace.write({"test_a.py": checks + 'def test_b(): assert os.environ["HUB"] == "zz_Q1w"'})
    ran = workspace.invoke("run-suite", "s", "--python", sys.executable, env={"HUB": TOKEN}).expect(1)
    report = (workspace.root / "test-reports/junit.xml").read_text()
    assert "..." in report and "***" in report and leaked(TOKEN, ran.text + report) == []


def test_plan_shows_no_password_or_token_of_a_data_url(workspace):
    workspace.configure(f"""
        [tool.citasks]
        data.a = {{ url = "https://ci:hunter2@example.com/a.zip?sig={TOKEN}", into = "a" }}
        data.b = {{ url = "https://{TOKEN}@example.com/b.zip", into = "b" }}
        suites.s.command = "true"
    """)
    shown = workspace.invoke("plan").expect(0).text
    assert "data a: https://example.com/a.zip into a\n  data b: https://example.com/b.zip into b" in shown
