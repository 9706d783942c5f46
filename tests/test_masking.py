import base64
import html
import json
import pprint
import random
import sys
import textwrap
import time
from urllib.parse import quote, quote_plus
from xml.sax.saxutils import escape, quoteattr

import pytest
from hypothesis import given
from hypothesis import strategies as st

from citasks import masking

TOKEN = "zz_Q1w2E3r4T5y6U7i8O9p0A1s2D3f4G5h6J7"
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


def test_a_long_key_is_quick_to_mask_and_to_announce():
    masking.add_secret(KEY)
    assert len(masking.secrets()) < 100
    line = "tests/models/test_training.py::test_resumes_from_a_checkpoint[cuda-16] PASSED [ 42%]\n"
    started = time.process_time()
    assert masking.mask(line * 100_000) == line * 100_000
    assert all(masking.mask(line) == line for _ in range(20_000))
    assert time.process_time() - started < 3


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
