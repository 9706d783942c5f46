"""Requirement files are read as pip reads them, or refused with file, line and cause."""

import codecs
import functools
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from citasks.core.base.errors import CitasksError, UsageError
from citasks.core.requirements import poetry, pyproject
from citasks.core.requirements.lines import parse
from citasks.core.requirements.reading import read_file

pytestmark = pytest.mark.quick

ZIP = "https://example.com/fairscale/archive/pl_1.2.0.zip"
GIT = "git+ssh://git@example.com/a/b.git@v1"


@pytest.fixture
def read(tmp_path):
    def read(content, **others):
        for name, each in {"r.txt": content, **others}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(each if isinstance(each, bytes) else each.encode())
        return read_file(tmp_path / "r.txt")

    return read


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (
            "Foo_Bar.baz [b, a] >= 1 , < 2",
            {"name": "foo-bar-baz", "extras": ("a", "b"), "specifier": "<2,>=1"},
        ),
        (
            "a;python_version<'3.8'  # why",
            {"name": "a", "marker": "python_version<'3.8'", "comment": "  # why"},
        ),
        ("a; platform_release == '5/1 -x'", {"name": "a", "marker": "platform_release == '5/1 -x'"}),
        (f"fairscale @{ZIP}", {"name": "fairscale", "url": ZIP}),
        (
            f"a[x]@ {GIT} ; os_name=='nt'",
            {"name": "a", "extras": ("x",), "url": GIT, "marker": "os_name=='nt'"},
        ),
        (f"{ZIP}#egg=Fair_Scale", {"name": "fair-scale", "url": ZIP}),
        (
            f"-e {GIT}#egg=a[x]&subdirectory=s",
            {"name": "a", "extras": ("x",), "url": f"{GIT}#subdirectory=s"},
        ),
        (GIT, {"name": "", "url": GIT}),
        (ZIP, {"name": "", "url": ZIP}),
        ("https://example.com/torch-1.11.0%2Bcpu-cp38-cp38-linux_x86_64.whl", {"name": "torch"}),
        ("vendor/my-lib-1.0.tar.gz", {"name": "my-lib", "url": "vendor/my-lib-1.0.tar.gz"}),
        ("--editable=.[dev, test]", {"url": ".", "extras": ("dev", "test"), "editable": True}),
        (r".\vendor\lib", {"url": "./vendor/lib"}),
        (
            "a==1 --hash=sha256:0 --hash sha256:1",
            {"options": (("--hash", "sha256:0"), ("--hash", "sha256:1"))},
        ),
        ("-ihttps://example.com", {"options": (("--index-url", "https://example.com"),)}),
        ("--extra-index https://example.com", {"options": (("--extra-index-url", "https://example.com"),)}),
        ("torch>=1.8.*, <=1.11.0", {"text": "torch>=1.8, <=1.11.0"}),
        ("omegaconf<=2.1.*", {"specifier": "<2.2"}),
        ("torch>=1.7+cu101", {"specifier": ">=1.7"}),
        ("sphinx==v4.4.2", {"specifier": "==v4.4.2"}),
        ("numpy\u00a0>=\u200b1.17", {"text": "numpy >=1.17"}),
    ],
)
def test_a_line_is_understood(text, parts):
    line = parse(text, "r.txt:1")
    assert {part: getattr(line, part) for part in parts} == parts


def test_variables_are_expanded_for_use_and_kept_for_show(monkeypatch):
    monkeypatch.setenv("TOKEN", "abc")
    line = parse("a @ https://${TOKEN}@example.com/a.zip", "r.txt:1")
    assert (line.url, str(line)) == (
        "https://abc@example.com/a.zip",
        "a @ https://${TOKEN}@example.com/a.zip",
    )


@pytest.mark.parametrize(
    "content",
    [
        "# café\r\ntorch\r\nnumpy>=1 \\\r\n  ,<2\r\n".encode(encoding)
        for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252")
    ]
    + [codecs.BOM_UTF16_BE + "# café\rtorch\rnumpy>=1,<2".encode("utf-16-be")],
)
def test_every_encoding_and_line_end_reads_the_same(read, content):
    found = [(line.comment, line.name, line.specifier) for line in read(content)]
    assert found == [("# café", "", ""), ("", "torch", ""), ("", "numpy", "<2,>=1")]


def test_includes_are_relative_to_their_file_and_may_be_shared(read):
    files = {
        "sub/a.txt": "-r ../base.txt\n-c c.txt",
        "sub/c.txt": "-r d.txt",
        "sub/d.txt": "six<2",
        "base.txt": "numpy",
    }
    lines = read("-r sub\\a.txt\n--requirement=base.txt\n", **files)
    assert [(line.name, line.constraint) for line in lines if line.name] == [
        ("numpy", False),
        ("six", True),
        ("numpy", False),
    ]


def test_an_include_may_be_a_url(read, tmp_path):
    quiet = type("Quiet", (SimpleHTTPRequestHandler,), {"log_message": lambda *arguments: None})
    with HTTPServer(("127.0.0.1", 0), functools.partial(quiet, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        lines = read(f"-r {url}/a.txt", **{"a.txt": "-r b.txt", "b.txt": "numpy"})
        with pytest.raises(CitasksError, match=r"r\.txt:1: cannot read .*gone\.txt: HTTP 404"):
            read(f"-r {url}/gone.txt")
        server.shutdown()
    assert [(line.name, line.origin) for line in lines] == [("numpy", f"{url}/b.txt:1")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a \\\n >=1\nxformers bitsandbytes==0.43", r"r\.txt:3: cannot read 'xformers bitsandbytes"),
        ("numpy=1.17", r"r\.txt:1: cannot read"),
        ("a; python_version <", r"r\.txt:1: cannot read"),
        ("a; python_version ~= 'x'", r"r\.txt:1: cannot read"),
        ("--no-such-thing", "--no-such-thing is no option"),
        ("-r", "-r needs a value"),
        ("\n-r gone.txt", r"r\.txt:2: cannot read .*gone\.txt: No such file"),
        ("-c other.txt", r"other\.txt:1: the includes go in a circle: r\.txt -> other\.txt -> r\.txt"),
        ("torch==${NO_VERSION}", "Set the variable NO_VERSION"),
        ("a; " + "(" * 5000, r"r\.txt:1: cannot read"),
    ],
    ids=lambda value: value[:30],
)
def test_what_cannot_be_read_gives_file_line_and_cause(read, content, message):
    with pytest.raises(UsageError, match=message):
        read(content, **{"other.txt": "-r ./r.txt"})


def test_an_error_does_not_show_a_password(read):
    with pytest.raises(UsageError) as failure:
        read("--index-urll https://ci:hunter2@example.com")
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("[dependency-groups]\ndevs = []", "no dependency group 'dev'.\nDid you mean 'devs'"),
        ("[dependency-groups]\ndev = [{include-group = 'Dev'}]", "circle: dev -> dev"),
        ("[dependency-groups]\ndev = ['a', 'b c']", r"dependency-groups\.dev\[1\]: cannot read"),
        ("[dependency-groups]\ndev = 'a'", "is not a list"),
    ],
)
def test_a_faulty_dependency_group_is_named(tmp_path, toml, message):
    (tmp_path / "pyproject.toml").write_text(toml)
    with pytest.raises(UsageError, match=message):
        pyproject.groups(tmp_path / "pyproject.toml", ["dev"])


def test_a_group_may_hold_what_pip_takes_and_the_standard_does_not(tmp_path):
    groups = "[dependency-groups]\nbase = ['torch>=1.8.*', './lib']\n"
    groups += "Dev = [{include-group = 'base'}, 'a # strict']"
    (tmp_path / "pyproject.toml").write_text(groups)
    lines = pyproject.groups(tmp_path / "pyproject.toml", ["dev"])
    assert [(line.text, line.strict) for line in lines] == [
        ("torch>=1.8", False),
        ("./lib", False),
        ("a", True),
    ]


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [(">=1.0 || ^2.1", ">=1.0"), (">=1,<5 || ^2", ">=1,<5"), ("* || ^1", ""), ("<1 || 1.4.*", "<1.5")],
)
def test_the_range_for_poetrys_alternatives_spans_each_of_them(constraint, expected):
    assert poetry.specifier(constraint) == expected
