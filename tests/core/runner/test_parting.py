"""Parting a suite into processes, by shards, `isolate` or retries, hides no failure."""

from xml.etree import ElementTree

import pytest

from tests.core.runner.conftest import FORKED, FRESH
from tests.core.runner.test_isolation import SPOIL_FORKING

NOTE = """
    import os, random, pytest
    def note(value):
        with open("ran", "a") as file: print(value, file=file)
    def process_number():
        note_file = open("processes", "a")
        print(end=".", file=note_file, flush=True)
        return os.path.getsize("processes")
"""
ROTATING = f"""{NOTE}
    class Op:
        def __init__(self, name): self.name = name
    ops = [Op(name) for name in "abcdefg"]
    turn = process_number() % 7
    @pytest.mark.parametrize("op", (ops[turn:] + ops[:turn]))
    def test_op(op): assert op.name != os.environ.get("BAD")
"""
GENERATED = f"""{NOTE}
    import functools, unittest, unittest.mock
    class Op:
        def __init__(self, name): self.name = name
    def enclosing(number, op):
        case = ((op,), dict())
        @functools.wraps(Test.check)
        def generated(self, *mocks): self.check(number, *case[0])
        return generated
    def patched(number, op):
        generated = enclosing(0, op)
        generated.__name__ = "test_op_%d" % number
        return unittest.mock.patch("os.getlogin")(generated)
    def defaulted(number, op): return lambda self, op=op: self.check(number, op)
    def partial(number, op): return functools.partialmethod(Test.check, number, op)
    class Test(unittest.TestCase):
        def check(self, number, op): pass
    ops = [Op(name) for name in "abcdefg"]
    turn = process_number() % 7 if "ROTATE" in os.environ else 0
    for number, op in enumerate(ops[turn:] + ops[:turn]):
        setattr(Test, "test_op_%d" % number, globals()[os.environ["GENERATOR"]](number, op))
"""
FINALIZER = """
    import pytest
    @pytest.fixture
    def server(request): {node}.addfinalizer(lambda: 1 / 0)
    def test_a(server): pass
    def test_b(): pass
"""


def run_shards(suite, **options):
    return [suite.run("--shard", f"{number}/2", **options) for number in (1, 2)]


def test_every_value_of_a_set_runs_once_across_shards(suite, kind):
    tests = f"""{NOTE}
    @pytest.mark.parametrize("case", {{(f"op{{i}}", "fp16") for i in range(12)}})
    def test_op(case): note(case[0])
    """
    suite.workspace.env.pop("PYTHONHASHSEED", None)
    assert [ran.code for ran in run_shards(suite.define(tests, kind))] == [0, 0]
    suite.workspace.invoke("merge-reports").expect(0)
    assert sorted((suite.root / "ran").read_text().split()) == sorted(f"op{i}" for i in range(12))


def test_the_users_own_hash_seed_stands(suite):
    tests = "import os\ndef test_it(): assert os.environ['PYTHONHASHSEED'] == '7'"
    suite.define(tests).run(env={"PYTHONHASHSEED": "7"}).expect(0)


def test_an_id_that_has_another_value_in_another_process_is_an_error(suite):
    suite.define(ROTATING, FORKED, {"tests/conftest.py": SPOIL_FORKING}).run(env={"BAD": "b"}).expect(1)
    assert "collected different parameters under the same id" in suite.text("test_op[op0]")


def test_a_shard_names_the_test_whose_parameters_change_their_order(suite):
    suite.define(ROTATING).run("--shard", "1/1").expect(0)
    ran = suite.run("--shard", "1/2").expect(1)
    assert "collected different parameters under the same id: tests/test_it.py::test_op[op0]" in ran.text


@pytest.mark.parametrize("generator", ["enclosing", "patched", "defaulted", "partial"])
def test_a_shard_names_the_generated_test_whose_values_change_their_order(suite, generator):
    suite.workspace.env["GENERATOR"] = generator
    suite.define(GENERATED).run("--shard", "1/2").expect(0)
    ran = suite.run("--shard", "1/2", env={"ROTATE": "1"}).expect(1)
    assert "collected different parameters under the same id: tests/test_it.py::Test::test_op_0" in ran.text


def test_numbered_tests_that_are_written_out_or_drawn_at_random_raise_no_alarm(suite):
    tests = f"""{NOTE}
    import functools
    turn = process_number()
    def on_port(port):
        def decorate(test): return functools.wraps(test)(lambda: test() and port)
        return decorate
    @on_port(turn % 2)
    def test_x_1(): pass
    @on_port(1 - turn % 2)
    def test_x_2(): pass
    def test_y_1(port=turn % 2): pass
    def test_y_2(port=1 - turn % 2): pass
    for number in range(3):
        globals()["test_drawn_%d" % number] = lambda value=random.random(): None
    """
    assert [ran.code for ran in run_shards(suite.define(tests))] == [0, 0]
    suite.workspace.invoke("merge-reports").expect(0)


def test_shards_whose_machines_order_the_parameters_differently_do_not_merge(suite):
    tests = """
        import os, pytest
        @pytest.mark.parametrize("case", [(name,) for name in os.environ["LISTING"]])
        def test_op(case): pass
    """
    suite.define(tests).run("--shard", "1/2", env={"LISTING": "abcd"}).expect(0)
    suite.run("--shard", "2/2", env={"LISTING": "badc"})
    assert "collected different tests" in suite.workspace.invoke("merge-reports").expect(1).text


@pytest.mark.parametrize("keys", ["retries = 1", FORKED + "\nretries = 1"], ids=["together", "isolated"])
def test_random_values_addresses_and_a_machines_paths_raise_no_alarm(suite, keys):
    tests = """
        import os, pathlib, random, pytest
        class Tensor:
            shape = (3,)
            __array__ = __len__ = None
            def __repr__(self): os._exit(9)
        class Unprintable:
            __slots__ = ()
            def __repr__(self): raise ValueError
        loop = []
        loop += [loop, loop]
        data = pathlib.Path(os.environ["DATA"])
        steady = [Tensor(), object(), lambda: 0, Unprintable(), loop, data, {None, 1}]
        @pytest.mark.parametrize("value", steady)
        def test_steady(value): pass
        @pytest.mark.parametrize("numbers", [random.sample(range(10**6), 3) for _ in range(4)])
        def test_drawn(numbers, request):
            assert os.path.exists(request.node.name) or os.mkdir(request.node.name)
    """
    suite.define(tests, keys)
    for number in (1, 2):
        suite.run("--shard", f"{number}/2", env={"DATA": f"/machine{number}/data"}).expect(0)
    suite.workspace.invoke("merge-reports").expect(0)
    assert list(suite.outcomes().values()) == ["passed"] * 11


@pytest.mark.parametrize(
    ("keys", "arguments"),
    [("", ["--shard", "1/2"]), (FORKED + "\nworkers = 2\nranks = 1", []), (FRESH, [])],
    ids=["shard", "ranks", "fresh"],
)
def test_random_ids_are_named(suite, keys, arguments):
    tests = """
        import time, uuid, pytest
        @pytest.mark.parametrize("name", [uuid.uuid4().hex for _ in range(2)])
        def test_it(name):
            time.sleep(0.5)
            assert False
    """
    assert "as happens with random ids" in suite.define(tests, keys).run(*arguments).expect(1).text


def test_xdists_groups_are_not_taken_for_random_ids(suite):
    tests = "import pytest\n@pytest.mark.xdist_group('g')\ndef test_a(): pass\ndef test_b(): pass"
    suite.define(tests, base='pytest = "tests -p xdist.plugin -n 1 --dist loadgroup"')
    assert [ran.code for ran in run_shards(suite)] == [0, 0]


DEPENDENCY = 'pytest = "tests -p pytest_dependency"'
DEPENDENT = """
    import os, pytest
    @pytest.mark.dependency(name="train")
    def test_train(): {train}
    def test_between(): {between}
    @pytest.mark.dependency(depends=["train"])
    def test_export(): assert False
"""


def test_a_shard_keeps_dependent_tests_together(suite):
    others = {"tests/test_other.py": "def test_other(): pass"}
    run_shards(suite.define(DEPENDENT.format(train="pass", between="pass"), files=others, base=DEPENDENCY))
    suite.workspace.invoke("merge-reports").expect(1)
    passed = dict.fromkeys(["test_train", "test_between", "test_other"], "passed")
    assert suite.outcomes() == {**passed, "test_export": "failure"}


@pytest.mark.parametrize(
    ("keys", "train", "between"),
    [
        (FORKED, "pass", "pass"),
        (FORKED, "pytest.skip()", "pass"),
        ("", "pass", "os._exit(1)"),
    ],
    ids=["isolated", "isolated after a skip", "crash"],
)
def test_a_test_that_is_skipped_for_being_parted_from_its_prerequisite_fails_the_suite(
    suite, keys, train, between
):
    suite.define(DEPENDENT.format(train=train, between=between), keys, base=DEPENDENCY).run().expect(1)
    assert "test_export was skipped, as its process did not run" in suite.text("dependencies")


def test_a_dependency_that_is_declared_at_run_time_counts_too(suite):
    tests = """
        import pytest, pytest_dependency
        @pytest.mark.dependency()
        def test_train(): pass
        def test_export(request): pytest_dependency.depends(request, ["test_train"])
    """
    suite.define(tests, FORKED, base=DEPENDENCY).run().expect(1)
    assert "test_export was skipped, as its process did not run" in suite.text("dependencies")


@pytest.mark.parametrize("options", ["", "-p xdist.plugin -n 1"])
def test_a_test_whose_prerequisite_was_skipped_is_just_skipped(suite, options):
    base = f'pytest = "tests -p pytest_dependency {options}"'
    suite.define(DEPENDENT.format(train="pytest.skip()", between="pass"), base=base).run().expect(0)
    assert suite.outcomes()["test_export"] == "skipped"


def test_xdist_may_part_a_test_from_its_prerequisite(suite):
    tests = """
        import pytest
        @pytest.mark.xdist_group("one")
        @pytest.mark.dependency(name="train")
        def test_train(): pass
        @pytest.mark.xdist_group("other")
        @pytest.mark.dependency(depends=["train"])
        def test_export(): assert False
    """
    base = 'pytest = "tests -p pytest_dependency -p xdist.plugin -n 2 --dist loadgroup"'
    suite.define(tests, base=base).run().expect(1)
    assert "depends on: train" in suite.text("dependencies")


@pytest.mark.parametrize("last", ["pass", "os._exit(1)"])
def test_the_suites_own_junit_file_has_every_processs_results(suite, kind, last):
    tests = f"import os\ndef test_a(): pass\ndef test_b(): os._exit(1)\ndef test_c(): {last}"
    suite.define(tests, kind, base='pytest = "tests --junitxml=out/own.xml"').run().expect(1)
    cases = ElementTree.parse(suite.root / "out/own.xml").iter("testcase")
    crashed = {case.get("name"): case.find("error") is not None for case in cases}
    assert crashed == {"test_a": False, "test_b": True, "test_c": last != "pass"}


def test_pytest_writes_the_junit_file_of_a_whole_session(suite):
    tests = "def test_a(record_property): record_property('loss', 0.25)"
    suite.define(tests, base='pytest = "tests --junitxml=own.xml"').run().expect(0)
    assert ElementTree.parse(suite.root / "own.xml").find(".//property").get("value") == "0.25"


@pytest.mark.parametrize("fault", ["raise OSError('no teardown')", "os._exit(3)"])
@pytest.mark.parametrize("scope", ["module", "session"])
def test_a_retry_does_not_make_up_for_a_shared_fixtures_teardown(suite, scope, fault):
    tests = f"""
        import os, pytest
        @pytest.fixture(scope="{scope}")
        def shared():
            yield
            {fault}
        def test_a(shared): pass
        def test_b(): pass
    """
    suite.define(tests, "retries = 1").run().expect(1)
    assert suite.outcomes() == {"test_a": "passed", "test_b": "error", "shared teardown": "error"}
    assert "teardown of something that tests share" in suite.text("test_b")


@pytest.mark.parametrize("node", ["request.session", "request.node.parent"])
def test_a_retry_does_not_make_up_for_a_wider_nodes_finalizer(suite, node):
    suite.define(FINALIZER.format(node=node), "retries = 1").run().expect(1)
    assert suite.outcomes() == {"test_a": "passed", "test_b": "error", "shared teardown": "error"}
    assert "ZeroDivisionError" in suite.text("shared teardown")


def test_a_retry_does_not_make_up_for_a_collectors_own_teardown(suite):
    conftest = """
        import pytest
        class Served(pytest.Module):
            def teardown(self): assert not hasattr(self, "server"), "still serving"
        def pytest_pycollect_makemodule(module_path, parent):
            return Served.from_parent(parent, path=module_path)
    """
    tests = "def test_a(request): request.node.parent.server = 1\ndef test_b(): pass"
    suite.define(tests, "retries = 1", {"tests/conftest.py": conftest}).run().expect(1)
    assert "still serving" in suite.text("shared teardown")


def test_only_a_whole_run_clears_a_failed_shared_teardown(suite):
    tests = """
        import os, pytest
        @pytest.fixture(scope="session")
        def shared():
            yield
            assert "MENDED" in os.environ
        def test_a(shared): pass
        def test_b(): pass
    """
    ran = suite.define(tests).run().expect(1)
    reruns = [line for line in ran.text.splitlines() if "rerun: " in line]
    assert reruns
    assert not any("test_it.py" in line for line in reruns)
    for narrowing, code in [("::test_b", 0), ("", 1), ("::test_b", 0)]:
        suite.run("--", f"tests/test_it.py{narrowing}").expect(code)
        suite.workspace.invoke("merge-reports").expect(1)
        assert "did not end well, at tests/test_it.py::test_b" in suite.text("shared teardown")
    suite.run(env={"MENDED": "1"}).expect(0)
    suite.workspace.invoke("merge-reports").expect(0)


def test_a_tests_own_teardown_is_still_retried(suite):
    tests = """
        import os, pytest
        @pytest.fixture(scope="session")
        def shared(): yield
        @pytest.fixture
        def own(shared, request):
            request.session.addfinalizer(lambda: None)
            request.node.addfinalizer(lambda: os.path.exists("again") or os.mkdir("again") or 1 / 0)
            yield
            assert os.path.exists("tried") or os.mkdir("tried")
        def test_it(own): pass
    """
    suite.define(tests, "retries = 1").run().expect(0)
    assert [part.tag for part in suite.workspace.cases()[0]] == ["flakyError"]


def test_a_forked_child_that_returns_into_pytest_reports_and_runs_nothing(suite, mode):
    tests = f"""{NOTE}
    def test_fails():
        if os.fork():
            os.wait()
            assert False, "the real failure"
    @pytest.mark.parametrize(("ending", "code"), [("None", 0), ("exit(3)", 3), ("1 / 0", 1)])
    def test_passes(ending, code):
        if os.fork():
            assert os.WEXITSTATUS(os.wait()[1]) == code
        else:
            eval(ending)
    def test_last(): note("once")
    """
    suite.define(tests, mode).run().expect(1)
    assert sorted(suite.outcomes().values()) == ["failure", *["passed"] * 4]
    assert "the real failure" in suite.text("test_fails")
    assert (suite.root / "ran").read_text() == "once\n"
