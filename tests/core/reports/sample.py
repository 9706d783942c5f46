"""A made-up nightly run with everything that the page can show. docs/report.png is a picture of it."""

import json
import math
import random
from dataclasses import replace

from citasks.core.base.results import Case, CaseKind, EnvironmentRecord, Outcome, Step
from citasks.core.reports.publish import write_reports
from citasks.parts.curves.check import check_curve
from citasks.parts.curves.keys import Curve
from tests.core.reports.stored import store_cell

MATRIX = [("3.8", "1.11", "cpu"), ("3.8", "1.12", "cpu"), ("3.10", "1.11", "11.3"), ("3.10", "1.12", "11.3")]
MODULES = ["trainer", "callbacks", "checkpoint", "loggers", "precision"]
TESTS = ["fit", "resume", "validate", "accumulate_grad", "state_dict", "early_stop"]
CAPTURABLE = "AssertionError: If capturable=False, state_steps should not be CUDA tensors."
PROTOBUF = "TypeError: Descriptors cannot not be created directly."
TRACEBACK = """\
    def test_{name}(tmp_path, precision):
        trainer = Trainer(max_epochs=2, precision=precision, logger=TensorBoardLogger(tmp_path))
>       trainer.fit(BoringModel())
E       {message}

tests/test_{module}.py:48: {kind}"""


def write_sample(folder):
    reports, chance = folder / "test-reports", random.Random(1)
    for python, torch, cuda in MATRIX:
        name = f"py{python}-torch{torch}-{'cpu' if cuda == 'cpu' else 'cuda' + cuda}"
        session = f"tests-{python}(torch='{torch}', cuda='{cuda}')"
        suites = {"standard": list(_standard(session, torch, cuda, chance))}
        if cuda != "cpu":
            suites["special"] = _special(torch, chance)
            curve_cases = _convergence(folder, name, drift=0.09 if torch == "1.12" else 0, chance=chance)
            suites["convergence"] = [Case("", "convergence", Outcome.PASSED, 612.4), *curve_cases]
        steps = [Step("environment", 41 if torch == "1.12" else 1.2, True), Step("wheel", 6.3, True)]
        steps += [Step(suite, sum(case.seconds for case in cases), True) for suite, cases in suites.items()]
        version = f"{torch}.0+{'cpu' if cuda == 'cpu' else 'cu113'}"
        packages = {
            "numpy": "1.23.1",
            "protobuf": "4.21.2" if torch == "1.12" else "3.20.1",
            "torch": version,
        }
        devices = () if cuda == "cpu" else ("Tesla V100",) * 2
        store_cell(
            reports,
            name,
            suites,
            id=session,
            required=tuple(suites),
            run="4182",
            python=python,
            torch=torch,
            cuda=cuda,
            steps=tuple(steps),
            environment=EnvironmentRecord(f"{python}.13", version, packages=packages, devices=devices),
            extra={"history": {"changed": {"protobuf": ("3.20.1", "4.21.2")}}} if torch == "1.12" else {},
        )
        if cuda != "cpu":
            (folder / "plots/curves.json").rename(reports / name / "convergence/curves.json")
    pylint = Case("", "pylint", Outcome.SKIPPED, 14.2, "advisory: pylint exited with code 4", "W0611 unused")
    pylint.kind = CaseKind.ADVISORY
    checks = {"pre-commit": [Case("", "pre-commit", Outcome.PASSED, 8.1)], "pylint": [pylint]}
    store_cell(reports, "checks", checks, run="4182")
    write_reports(reports)
    return reports


def _test(module, name, seconds):
    test_id = f"tests/test_{module}.py::test_{name}"
    return Case(f"tests.test_{module}", f"test_{name}", Outcome.PASSED, seconds, test_id=test_id)


def _standard(session, torch, cuda, chance):
    for module in MODULES:
        for name in TESTS:
            for index in range(42):
                case = _test(module, f"{name}[{index}]", chance.lognormvariate(-2.5, 1.5))
                message = ""
                if torch == "1.12" and (module, name) == ("loggers", "fit") and index < 2:
                    message = PROTOBUF
                elif (
                    torch == "1.12" and cuda != "cpu" and (module, name, index) == ("checkpoint", "resume", 0)
                ):
                    message = CAPTURABLE
                elif cuda == "cpu" and module == "precision" and index > 35:
                    case = replace(case, outcome=Outcome.SKIPPED, message="needs a GPU", seconds=0)
                if message:
                    kind = message.partition(":")[0]
                    detail = TRACEBACK.format(name=name, module=module, message=message, kind=kind)
                    rerun = f"python3 -m citasks nox -s \"{session}\" -- --suite standard '{case.test_id}'"
                    case = replace(case, outcome=Outcome.FAILED, message=message, detail=detail, rerun=rerun)
                    case = replace(case, file=f"tests/test_{module}.py", line=48, log="logs/pytest.log")
                yield case


def _special(torch, chance):
    cases = [_test("ddp", f"all_gather[{index}]", chance.uniform(4, 12)) for index in range(24)]
    if torch == "1.11":
        attempt = replace(cases[3], outcome=Outcome.FAILED, message="RuntimeError: Address already in use")
        cases[3] = replace(cases[3], attempts=(attempt,))
    return cases


def _convergence(folder, name, drift, chance):
    def save(file, drift, speed):
        losses = [
            1.5 + 0.9 * math.exp(-n / 7) + chance.gauss(0, 0.008) + drift * (n / 30) ** 2 for n in range(31)
        ]
        steps = [{"step": 20 * n, "loss": round(loss, 4)} for n, loss in enumerate(losses)]
        (folder / file).write_text(json.dumps({"steps": steps, "samples_per_second": round(speed, 2)}))

    save("baseline.json", 0, 24)
    curve = Curve("loss.json", "baseline.json", tolerance=0.05, min_speed=0.95)
    for run in range(4170, 4183):
        save("loss.json", drift if run == 4182 else 0, chance.gauss(24, 0.2))
        history = folder / f"{name}.json"
        cases = check_curve(
            curve, folder, not_before=0, suite_folder=folder / "plots", history=history, run=str(run)
        )
    return cases
