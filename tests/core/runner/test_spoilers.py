"""A module that spoils forking costs only itself, and a forked test ends as an interpreter would."""

import gzip
import textwrap

import pytest

from tests.core.runner.conftest import FORKED, logging_module
from tests.core.runner.test_isolation import SPOIL_FORKING

TWICE = "import pytest\n@pytest.mark.parametrize('case', range(2))\ndef test_{}(case):\n    {}\n"

# What a module makes at import, a test that a fork after that would get wrong, and the reason given.
HELD = {
    "thread": (SPOIL_FORKING, "assert threading.active_count() == 2", "a thread is running"),
    "native thread": (
        "import _thread, queue\nq = queue.Queue()\n_thread.start_new_thread(lambda: q.get().put(1), ())",
        "answer = queue.Queue(); q.put(answer); answer.get(timeout=5)",
        "a native thread",
    ),
    "child": (
        "import atexit, subprocess\nchild = subprocess.Popen('read x; exit 3', shell=True, stdin=-1)",
        "child.stdin.close(); assert child.wait() == 3",
        "a child process",
    ),
    "ended child": (
        "import os, subprocess\nchild = subprocess.Popen('exit 3', shell=True)\n"
        "os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)",
        "assert child.wait() == 3",
        "a child process",
    ),
    "alarm": ("import signal\nsignal.alarm(99)", "assert signal.alarm(0)", "an alarm"),
    "socket": (
        "import socket\na, b = socket.socketpair()",
        "a.send(b'xy'); assert b.recv(1) == b'x'",
        "a socket",
    ),
    "folder": (
        "import os, tempfile\nfolder = tempfile.TemporaryDirectory()",
        "os.mkdir(folder.name + '/once')",
        "temporary folder",
    ),
    "event": (
        "import multiprocessing\nevent = multiprocessing.Event()",
        "assert not event.is_set(); event.set()",
        "multiprocessing",
    ),
}


@pytest.mark.parametrize(("header", "body", "why"), HELD.values(), ids=list(HELD))
def test_a_module_that_holds_what_no_child_can_inherit_is_imported_by_each_of_its_tests(
    suite, header, body, why
):
    files = {
        "tests/conftest.py": logging_module("conftest"),
        "tests/test_z.py": logging_module("other", TWICE.format("other", "pass")),
    }
    ran = suite.define(f"{header}\n{TWICE.format('held', body)}", FORKED, files).run().expect(0)
    assert list(suite.outcomes().values()) == ["passed"] * 4
    (line,) = (line for line in ran.stdout.splitlines() if "tests/test_it.py imports that module" in line)
    assert why in line
    assert suite.take_imports() == {"conftest": 1, "other": 2}  # for the list of tests, and by the server


def test_a_late_module_keeps_its_fixtures_marks_and_dependencies(suite):
    conftest = """
        import pytest
        @pytest.fixture
        def outer(): return 1
        def pytest_collection_modifyitems(items):
            for item in items: item.add_marker(pytest.mark.xfail("expected" in item.name, reason=""))
    """
    tests = f"""import heavy\n{SPOIL_FORKING}
class TestIt:
    def test_a(self, outer, inner): assert outer + inner == 3
    def test_expected(self): assert False
def test_wrong(): assert [1] == [2]
"""
    files = {
        "tests/conftest.py": conftest,
        "site-packages/heavy.py": logging_module("heavy", seconds=0.06),
        "tests/deep/conftest.py": "import pytest\n@pytest.fixture\ndef inner(): return 2",
        "tests/deep/test_late.py": tests,
    }
    suite.define("def test_plain(): pass", FORKED + '\nenv.PYTHONPATH = "site-packages"', files).run().expect(
        1
    )
    expected = {
        "test_a": "passed",
        "test_expected": "skipped",
        "test_wrong": "failure",
        "test_plain": "passed",
    }
    assert suite.outcomes() == expected
    assert "At index 0 diff" in suite.text("test_wrong")
    assert suite.take_imports() == {"heavy": 2}
    suite.run("--", "tests/deep/test_late.py::TestIt::test_a").expect(0)


def test_many_spoilers_and_a_port_that_the_collection_had_taken(suite):
    header = "import socket\nserver = socket.socket(socket.AF_UNIX)\nserver.bind('\\0' + __file__[-90:])\n"
    files = {f"tests/test_{number}.py": f"{header}def test_{number}(): pass" for number in range(11)}
    ran = suite.define("def test_plain(): pass", FORKED, files).run().expect(0)
    assert list(suite.outcomes().values()) == ["passed"] * 12
    assert "has collected the suite" in ran.stdout


def test_a_conftest_that_spoils_forking_keeps_its_variables_and_costs_not_its_libraries(suite):
    files = {
        "tests/conftest.py": f"import os\nos.environ['MODE'] = 'set'\nimport heavy\n{SPOIL_FORKING}",
        "site-packages/heavy.py": logging_module(
            "heavy", "import os\nMODE = os.getenv('MODE')", seconds=0.01
        ),
    }
    tests = TWICE.format("it", "import heavy; assert heavy.MODE == 'set'")
    suite.define(tests, FORKED + '\nenv.PYTHONPATH = "site-packages"', files).run().expect(0)
    assert suite.take_imports() == {"heavy": 2}


LARGE = f"""{SPOIL_FORKING}
import os, random, unittest, pytest
@pytest.mark.parametrize("letter", "abcdefgh", ids=lambda letter: "same" if letter < "c" else None)
@pytest.mark.parametrize("number", [[each] for each in range(8)])
def test_grid(letter, number, request):
    assert request.node.callspec.id.startswith("number%d-" % number[0])
    with open("ran", "a") as file: file.write("%s%d\\n" % (letter, number[0]))
@pytest.mark.parametrize("value", [random.random() for _ in range(51)], ids=range(51))
def test_random(value): pass
class Array:
    __array__ = __len__ = None
    def __init__(self, content): self.content = content
@pytest.mark.parametrize("array", [Array(n) for n in range(51)])
def test_alike(array, request): assert request.node.name == "test_alike[array%d]" % array.content
class TestOld(unittest.TestCase):
    def test_one(self): pass
    def test_two(self): pass
"""
COUNT_ITEMS = """
import os, pytest
make = pytest.Function.__init__
def counted(*arguments, **keywords):
    with open("made", "a") as file: file.write("." * ("CITASKS_TEST" in os.environ))
    make(*arguments, **keywords)
pytest.Function.__init__ = counted
"""


def test_a_test_of_a_large_module_is_collected_without_the_others(suite):
    suite.define(LARGE, FORKED, {"tests/conftest.py": COUNT_ITEMS})
    suite.run("--", "-k", "not random").expect(0)
    ran = sorted((suite.root / "ran").read_text().split())
    assert ran == [f"{letter}{number}" for letter in "abcdefgh" for number in range(8)]
    assert len((suite.root / "made").read_text()) <= 2 * (64 + 51 + 2)  # each has a definition beside it
    suite.run("--", "-k", "random and 1").expect(0)  # other values each time, so the shortcut is given up


# Each gives a test's body, beside what its module does at import. A new interpreter is red for all of them.
RED_AT_EXIT = {
    "finalizer": ("", "KEPT.append(type('Ext', (), {'__del__': lambda self, f=os.abort: f()})())"),
    "finalizer from import": ("class Ext:\n def __del__(self, f=os.abort): RAN and f()\nkept = Ext()", ""),
    "destructor": (
        "kind = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)\n"
        "new = kind(('PyCapsule_New', ctypes.pythonapi))",
        "KEPT.append(new(1, None, ctypes.cast(libc.abort, ctypes.c_void_p)))",
    ),
    "handler": ("", "atexit.register(os._exit, 3)"),
    "handler from import": ("atexit.register(lambda: RAN and os._exit(3))", ""),
    "handler in C": ("", "getattr(libc, '__cxa_atexit')(libc.abort, None, None)"),
    "unraisable": ("", "cycle = [open(__file__)]; cycle.append(cycle)"),
}


@pytest.mark.parametrize(("header", "body"), RED_AT_EXIT.values(), ids=list(RED_AT_EXIT))
def test_what_fails_at_an_interpreters_exit_fails_its_test_alone(suite, header, body):
    tests = "import atexit, ctypes, os\nKEPT, RAN, libc = [], [], ctypes.CDLL(None)\n"
    tests += f"{header}\ndef test_red():\n RAN.append(1)\n {body}\ndef test_green(): pass"
    suite.define(tests, FORKED, base='pytest = "tests -W error"').run().expect(1)
    assert suite.outcomes() == {"test_red": "error", "test_green": "passed"}
    assert "although the test had passed" in suite.text("test_red")


def test_a_conftests_session_hooks_see_each_test(suite):
    conftest = (
        "import os\ndef pytest_sessionfinish(session):\n if 'LEAK' in os.environ: session.exitstatus = 1"
    )
    tests = "import os\ndef test_red(): os.environ['LEAK'] = ''\ndef test_green(): pass"
    ran = suite.define(tests, FORKED, {"tests/conftest.py": conftest}).run().expect(1)
    assert suite.outcomes() == {"test_red": "error", "test_green": "passed"}
    assert "conftest.py has a pytest_sessionfinish" in ran.stdout


def test_what_a_test_wrote_is_kept_and_what_a_library_holds_stays_for_the_next(suite):
    library = """
        import atexit, shutil, tempfile
        log, folder, lines = open("log", "w"), tempfile.mkdtemp(), []
        log.write("head ")
        atexit.register(shutil.rmtree, folder, True)
        atexit.register(lambda: shutil.rmtree(folder, True))
        @atexit.register
        def save(): log.write("".join(lines))
    """
    tests = """
        import ctypes, gzip, os, pytest, library
        KEPT = []
        class Writer:
            def __init__(self, name): self.file = gzip.open(name, "wt")
            def __del__(self): self.file.write("last")
        @pytest.mark.parametrize("name", "ab")
        def test_it(name):
            assert os.path.isdir(library.folder)
            library.lines.append(name)
            library.kept = Writer(name + ".gz")
            KEPT.append(open(name + ".txt", "w")); KEPT[0].write("text")
            ctypes.CDLL(None).printf(b"from C")
    """
    keys = FORKED + '\nenv.PYTHONPATH = "site-packages"'
    ran = suite.define(tests, keys, {"site-packages/library.py": library}).run("--", "-s").expect(0)
    assert "imports that module" not in ran.stdout
    assert [(suite.root / name).read_text() for name in ("log", "a.txt", "b.txt")] == [
        "head ab",
        "text",
        "text",
    ]
    assert gzip.decompress((suite.root / "b.gz").read_bytes()) == b"last"
    assert "from C" in suite.text("test_it[b]")


@pytest.mark.parametrize("hook", ["pytest_configure", "pytest_sessionstart", "pytest_collection_modifyitems"])
def test_what_a_conftests_hook_opens_is_not_shared(suite, hook):
    conftest = (
        f"import socket\npair = []\ndef {hook}(): pair.extend(socket.socketpair()); pair[0].send(b'xy')"
    )
    tests = TWICE.format("it", "from conftest import pair; assert pair[1].recv(1) == b'x'")
    suite.define(tests, FORKED, {"tests/conftest.py": conftest}).run().expect(0)


def test_each_test_draws_its_own_numbers_from_a_generator_that_has_no_seed(suite):
    tests = """
        import copy, os, random, tempfile, pytest

        free, seeded = random.Random(), random.Random(1)
        copied = copy.deepcopy(seeded)
        os.rmdir(tempfile.mkdtemp())  # which makes a generator too

        @pytest.mark.parametrize("case", range(3))
        def test_draw(case):
            os.mkdir(str(free.random()))
            assert seeded.random() == copied.random() == random.Random(1).random()
    """
    ran = suite.define(tests, FORKED).run().expect(0)
    assert "has collected the suite" in ran.stdout
    assert "imports that module itself" not in ran.stdout


def test_a_conftests_seed_holds_beside_a_spoiler(suite):
    files = {"tests/conftest.py": "import random\nrandom.seed(1)", "tests/test_a.py": SPOIL_FORKING}
    tests = "import random\ndef test_it(): assert random.random() == random.Random(1).random()"
    suite.define(tests, FORKED, files).run().expect(0)


@pytest.mark.parametrize("seeder", ["tests/a/test_a.py", "tests/a/conftest.py"])
def test_a_seed_does_not_reach_other_tests(suite, seeder):
    seeded = """
        import random

        def test_seeded():
            assert random.random() == random.Random(1).random()
    """
    free = """
        import random

        def test_free():
            assert random.random() != random.Random(1).random()
    """
    files = {"tests/a/test_a.py": textwrap.dedent(seeded)}
    files[seeder] = files.get(seeder, "") + "import random\nrandom.seed(1)"
    suite.define(free, FORKED, files).run().expect(0)
    assert list(suite.outcomes().values()) == ["passed"] * 2
