"""No shell runs a command, so what only a shell understands is refused."""

import json

import pytest

from citasks.core.base.errors import UsageError
from citasks.core.config.load import load

pytestmark = pytest.mark.quick


def load_with(root, key, value):
    (root / "pyproject.toml").write_text(f"[tool.citasks]\n{key} = {json.dumps(value)}")
    return load(root)


@pytest.mark.parametrize("key", ["suites.a.command", "checks.a.command", "post-install"])
@pytest.mark.parametrize(
    "command",
    [
        "python a.py && python b.py",
        "python a.py||true",
        "python a.py | tee log",
        "python -c 'a'; python b.py",
        "python a.py & wait",
        "python a.py >log 2>&1",
        "python a.py $(cat flags)",
        "python a.py\npython b.py",
    ],
)
def test_shell_syntax_is_refused(tmp_path, key, command):
    with pytest.raises(UsageError, match="needs a shell") as caught:
        load_with(tmp_path, key, command)
    assert json.dumps(["bash", "-eo", "pipefail", "-c", command]) in caught.value.next_step


def test_the_first_advice_keeps_a_version_bound(tmp_path):
    with pytest.raises(UsageError, match="needs a shell") as caught:
        load_with(tmp_path, "post-install", "pip install numpy>=1.20")
    assert '["pip", "install", "numpy>=1.20"]' in caught.value.next_step.partition("bash")[0]


def test_each_of_several_commands_is_checked(tmp_path):
    with pytest.raises(UsageError, match=r"post-install\[1\]: `&&` needs a shell"):
        load_with(tmp_path, "post-install", ["python a.py", "cd b && make"])


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ('python -c "a; b(\\"|\\")\nc"', ("python", "-c", 'a; b("|")\nc')),
        ("\npython a.py \\\n  --fast\n", ("python", "a.py", "--fast")),
        ("pip install 'numpy<2' a\\&b", ("pip", "install", "numpy<2", "a&b")),
        (["python", "x.py", "--sep", "|"], ("python", "x.py", "--sep", "|")),
    ],
)
def test_quotes_and_continued_lines_are_accepted(tmp_path, command, words):
    assert load_with(tmp_path, "suites.a.command", command).suites["a"].command == words


def test_pytests_arguments_may_take_several_lines_but_no_operator(tmp_path):
    assert load_with(tmp_path, "suites.a.pytest", "one\ntwo").suites["a"].pytest == ("one", "two")
    with pytest.raises(UsageError, match="`&&` needs a shell"):
        load_with(tmp_path, "suites.a.pytest", "one && pytest two")
