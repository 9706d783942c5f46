"""The rules change the lines that they name, and no others."""

import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from citasks.core.base.errors import UsageError
from citasks.core.requirements.lines import parse
from citasks.core.requirements.reading import read_file
from citasks.core.requirements.rewriting import Rules, adjusted
from citasks.core.requirements.torch_family import FAMILY

pytestmark = pytest.mark.quick


def adjust(*texts, **rules):
    return [str(line) for line in adjusted([parse(text, "r.txt:1") for text in texts], Rules(**rules))]


def test_dropping_goes_by_the_whole_normalised_name():
    gone = [
        "FairScale>=0.3",
        "fairscale @ https://example.com/a.zip",
        "git+https://example.com/a#egg=fairscale",
        "onnx",
    ]
    kept = ["onnxruntime", "# fairscale", "fairscale-extras"]
    assert adjust(*gone, *kept, drop=["Fairscale", "ONNX"]) == kept


def test_pinning_keeps_markers_extras_comments_and_lookalikes():
    others = ["poptorch", "torchmetrics>=0.4", "torch_xla[tpu]"]
    lines = ["Torch[opt]==2.7.0+cpu; os_name == 'posix'  # why", "torchvision==0.1 --hash=sha256:0", *others]
    assert adjust(*lines, torch="2.4") == [
        "Torch[opt]==2.4.1; os_name == 'posix'  # why",
        "torchvision==0.19.1",
        *others,
    ]


def test_a_file_that_lacks_torch_gets_it_and_its_needs_but_no_companion():
    needs = ["numpy<2  # for torch 1.11.0", "setuptools<70  # for torch 1.11.0"]
    assert adjust("timm", torch="1.11") == ["timm", "torch==1.11.0", *needs]


def test_a_local_tag_goes_to_torchvision_too():
    assert adjust("torch", "torchvision", torch="2.4.0+cu121") == [
        "torch==2.4.0+cu121",
        "torchvision==0.19.0+cu121",
    ]


def test_the_companions_of_an_unknown_release_are_left_to_the_resolver():
    torch, vision = map(Requirement, adjust("torch<2", "torchvision<0.15", torch="9.1"))
    assert "9.1.3" in torch.specifier
    assert "9.9" in vision.specifier
    assert "0.2.2" not in vision.specifier  # which would fit any torch


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (["a>=1.2, <2; python_version>='3.8'"], ["a==1.2; python_version>='3.8'"]),
        (["a~=1.4.2", "b>=1.8.*"], ["a==1.4.2", "b==1.8"]),
        (["a>=1", "a>=2"], ["a==2", "a==2"]),
        (["a>=1", "a>=2; os_name=='nt'"], ["a>=1", "a==2; os_name=='nt'"]),
        (["a>=2.0,!=2.0.0", "b>3.1"], ["a!=2.0.0,>=2.0,==2.0.*", "b>3.1,==3.1.*"]),
        (["a>=5.4,!=5.4.*", "b", "c<2"], None),
        (["pytest>=6", "pytest-cov>=2", "a>=1  # Strict: see the notes"], None),
        (["a>=1  # restricted"], ["a==1  # restricted"]),
    ],
)
def test_oldest_pins_lower_bounds(before, after):
    assert adjust(*before, oldest=True) == (after or before)


def test_the_task_follows_includes_warns_and_touches_nothing(workspace):
    files = {"req/devel.txt": "-r base.txt  # the core\nhorovod\n", "req/base.txt": "torch>=1.8.*, <2\n"}
    workspace.write(files)
    ran = workspace.invoke(
        "adjust-requirements", "req/devel.txt", "--drop", "horovod", "--drop", "apex", "--torch", "2.4"
    )
    assert ran.expect(0).stdout == "# the core\ntorch==2.4.1\n"
    assert "nothing asks for apex" in ran.stderr
    assert "outside the project's own bounds: torch>=1.8, <2 (req/base.txt:1)" in ran.stderr
    assert (
        "overwrite"
        in workspace.invoke("adjust-requirements", "req/devel.txt", "--output", "req/base.txt")
        .expect(2)
        .stderr
    )
    assert {name: (workspace.root / name).read_text() for name in files} == files


def test_the_constraints_beside_the_output_never_replace_those_that_were_read(workspace):
    workspace.write({"ci.in": "-c ci-constraints.txt\n", "ci-constraints.txt": "torch==1.9.0\n"})
    ran = workspace.invoke("adjust-requirements", "ci.in", "--torch", "2.4", "--output", "ci.txt").expect(2)
    assert "would overwrite ci-constraints.txt" in ran.stderr
    assert (workspace.root / "ci-constraints.txt").read_text() == "torch==1.9.0\n"


def test_torch_1_7_0_gets_the_torchvision_that_has_tagged_builds(workspace):
    workspace.write({"r.txt": "torchvision\n"})
    ran = workspace.invoke("adjust-requirements", "r.txt", "--torch", "1.7.0+cu110").expect(0)
    assert "torchvision==0.8.1+cu110" in ran.stdout


def test_the_task_writes_changed_constraints_beside_its_output(workspace):
    workspace.write({"r.txt": "-c c.txt\ntorch\n", "c.txt": "torch==1.0\nsix<2\n"})
    workspace.invoke("adjust-requirements", "r.txt", "--torch", "2.4", "--output", "out/r.txt").expect(0)
    found = [(line.text, line.constraint) for line in read_file(workspace.root / "out/r.txt") if line.name]
    assert found == [("torch==2.4.1", True), ("six<2", True), ("torch==2.4.1", False)]


def test_the_task_reads_a_pyproject_and_refuses_bad_arguments(workspace):
    workspace.configure('[project]\ndependencies = ["numpy>=1.17"]')
    assert (
        workspace.invoke("adjust-requirements", "pyproject.toml", "--oldest").expect(0).stdout
        == "numpy==1.17\n"
    )
    assert (
        "--torch got 'x'"
        in workspace.invoke("adjust-requirements", "pyproject.toml", "--torch", "x").expect(2).stderr
    )
    assert "No such file" in workspace.invoke("adjust-requirements", "gone.txt").expect(2).stderr


versions = st.sampled_from(["1", "1.0", "1.2", "1.2.3", "2.0rc1", "v3.1"])
clauses = st.builds("{}{}".format, st.sampled_from([">=", ">", "<", "<= ", "!=", "=="]), versions)
requirements = st.builds(
    "{}{}{}{}{}".format,
    st.sampled_from(
        ["torch", "Torch_Vision", "torchvision", "numpy", "onnx", "onnxruntime", "pytest", "a.b"]
    ),
    st.sampled_from(["", "[x]", " [x, y]"]),
    st.lists(clauses, max_size=3).map(", ".join) | st.just(" @ https://example.com/a.zip "),
    st.sampled_from(["", "; os_name == 'nt'", ';python_version>="3.8"']),
    st.sampled_from(["", "  # note", " # strict"]),
)
files = st.lists(requirements | st.sampled_from(["", "# note", "--pre", "-e ./lib"]), max_size=8)
rules = st.fixed_dictionaries(
    {
        "drop": st.lists(st.sampled_from(["onnx", "A_B", "numpy", "torchvision"]), max_size=2),
        "torch": st.sampled_from(["", "1.10", "1.11.0+cu113", "2.4", "9.1"]),
        "oldest": st.booleans(),
    }
)


@given(files, rules)
def test_adjusting_twice_equals_adjusting_once(texts, rules):
    once = adjust(*texts, **rules)
    assert adjust(*once, **rules) == once


@given(st.lists(requirements, max_size=8), rules)
def test_lines_that_no_rule_names_keep_their_meaning(texts, rules):
    def unnamed(lines):
        found = (Requirement(re.sub(r"\s+#.*", "", line)) for line in lines)
        return [each for each in found if each.name in ("onnxruntime", "Torch_Vision", "pytest")]

    assert unnamed(adjust(*texts, **{**rules, "oldest": False})) == unnamed(texts)


pieces = st.sampled_from([*"ae1-.*[]@;:/#=<>'\"\\ ${}\0é", "git+", "://", "egg=", "-r ", ".whl", "torch"])


@given(st.lists(pieces, max_size=12).map("".join))
def test_any_line_is_read_or_refused_with_its_place(text):
    try:
        adjust(text, torch="1.11", oldest=True)
    except UsageError as error:
        assert str(error).startswith("r.txt:1: ")


PIP_REFUSES = """
import sys
from pip._internal.req.constructors import install_req_from_parsed_requirement
from pip._internal.req.req_file import parse_requirements
for line in parse_requirements(sys.argv[1], session=None):
    install_req_from_parsed_requirement(line)
"""


def test_every_real_tree_adjusts_or_is_refused_by_pip_too(corpus, tmp_path):
    rules = Rules(drop=["fairscale", "horovod"], torch="1.11")
    trees = sorted(path for path in (corpus / "requirements").rglob("*.txt*"))
    assert len(trees) > 80
    for tree in trees:
        try:
            before = read_file(tree)
        except UsageError as error:
            assert re.match(r"\S+:\d+: ", str(error))
            assert subprocess.run(
                [sys.executable, "-c", PIP_REFUSES, tree], capture_output=True
            ).returncode, error
            continue
        written = [line for line in adjusted(before, rules) if not line.constraint]
        (tmp_path / "out.txt").write_text("".join(f"{line}\n" for line in written), encoding="utf-8")
        after = read_file(tmp_path / "out.txt")
        assert {line.specifier for line in after if line.name == "torch"} == {"==1.11.0"}, tree
        assert {line.specifier for line in after if line.name == "torchvision"} <= {"==0.12.0"}, tree
        assert meanings(line for line in after if "for torch" not in line.comment) == meanings(
            line for line in before if line.name not in rules.drop
        ), tree


def meanings(lines):
    others = (line for line in lines if line.is_requirement and line.name not in FAMILY)
    return [(line.name, line.extras, line.specifier, line.url, line.marker, line.options) for line in others]
