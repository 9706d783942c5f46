import json
import os
import time

import pytest

from citasks.core.base.results import Outcome
from citasks.parts.curves.check import check_curve
from citasks.parts.curves.keys import Curve
from citasks.parts.curves.plots import load_plots

pytestmark = pytest.mark.quick

BASELINE = "step,loss\n10,2.5\n20,1.25\n1000,1.0\n"


@pytest.fixture
def check(tmp_path):
    def run(actual, baseline=BASELINE, *, not_before=0.0, run="1", **keys):
        for name, content in {"actual": actual, "baseline": baseline}.items():
            if content is not None:
                (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        places = {"suite_folder": tmp_path / "suite", "history": tmp_path / "history.json"}
        return check_curve(
            Curve("actual", "baseline", **keys), tmp_path, not_before=not_before, run=run, **places
        )

    return run


def verdicts(cases):
    return {case.name: case.outcome is Outcome.PASSED for case in cases}


@pytest.mark.parametrize(
    "actual",
    [
        "\ufeffStep;Loss\r\n10;2,5\r\n\r\n20;1,250\r\n;\r\n1.000;1\r\n",
        "sep=;\nstep;loss\n10;2,500\n20;1,250\n1 000;1,000\n",
        'Run 7, 2 March\n\n# exported\n"STEP" , "LOSS",\n"10","2,5",\n"20","1,25",\n"1000","1",\nMean,1.6\n',
        "step\tloss\n10\t2.5\n20\t1.25\n1,000\t1E0\n".encode("utf-16"),
        "Größe\n  step   loss\n  10   2.5\n  20   1.25\n  1000   1\n".encode("cp1252"),
        ",loss,epoch,global step,val\r0,1.0,1,1000,\r1,1.25,0,20,\r2,,0,20,7\r3,2.5,0,10,\r4,9,0,15,\r",
        "step,loss\n10,tensor(2.5)\n20,\"tensor(1.25, device='cuda:0')\"\n1000.0,1.\n",
        '{"steps": [{"step": 10, "loss": "2.5"}, {"step": "20", "Loss": 1.25}, {"step": 1000, "loss": 1}]}',
        '{"step": 10, "loss": 2.5}\n\n{"step": 20, "loss": 1.25}\n{"step": 1000, "loss": 1}\n{"speed": 3}\n',
        '{"run": {"step": [10, 20, 1000], "loss": [2.5, 1.25, 1]}}',
        '{"10": 2.5, "20": 1.25, "1000": 1}',
        '{"loss": {"10": 2.5, "20": 1.25, "1000": 1}}',
        '{"step": {"0": 10, "1": 20, "2": 1000}, "loss": {"0": 2.5, "1": 1.25, "2": 1}}',
        '{"loss": [[10, 2.5], [20, 1.25], [1000, 1]], "lr": [[10, 9], [20, 9], [30, 9], [1000, 9]]}',
        "[[1.7e9, 10, 2.5], [1.7e9, 20, 1.25], [1.7e9, 1000, 1]]",
        "[2026] run 7\nstep,loss\n(n),(nats)\n10,2.5\n20,1.25\n1000,1\n",
        '# run 7\n{"step": 10, "loss": 2.5}\n{"step": 20, "loss": 1.25}\n{"step": 1000, "loss": 1}',
        '{"labels": {"0": "cat"}, "step": [10, 20, 1000], "loss": [2.5, 1.25, 1]}',
    ],
    ids=range(18),
)
def test_a_curve_reads_the_same_however_it_was_saved(check, actual):
    assert verdicts(check(actual)) == {"loss": True}
    assert verdicts(check(actual, BASELINE.replace("1.25", "1.26"))) == {"loss": False}


@pytest.mark.parametrize("curve", ["step,acc,loss\n1,1,[2.0]", '{"step": 1, "acc": 1, "loss": [2.0]}\n{}'])
def test_a_list_of_one_number_is_compared(check, curve):
    assert verdicts(check(curve.replace("2.0", "200.0"), curve)) == {"acc": True, "loss": False}


@pytest.mark.parametrize(
    ("curve", "names"),
    [
        ('step,loss,speed_mae,per_class\n1,2,3,"[1.0, 2.0]"', "speed_mae, per_class"),
        ('{"train": {"loss": [2.5, 1.5]}, "eval": {"loss": [2.5]}}', "eval.loss"),
        ('{"train": {"step": [7, 8, 9], "loss": [3, 2, 2]}, "eval": {"errors": [7, 9, 2]}}', "eval.errors"),
        ('{"train": {"loss": {"1": 3, "2": 2}}, "eval": {"loss": {"1": 3, "2": 2}}}', "eval.loss"),
        ('{"steps": [{"step": 1, "loss": 2.5}], "accuracy": 0.5}', "accuracy"),
    ],
)
def test_a_series_that_is_not_compared_is_named(check, capfd, curve, names):
    (case,) = check(curve, curve)
    for text in (case.output, capfd.readouterr().out):
        assert f"Left out of the comparison with baseline: {names}." in text


@pytest.mark.parametrize(
    ("actual", "message"),
    [
        (None, "actual was not written."),
        ("", "actual is empty"),
        ("step,loss\n", "actual is empty"),
        ('{"steps": [], "samples_per_second": 20}', "actual is empty"),
        ("step,accuracy\n10,1\n", "actual has no series loss"),
        (
            "step,loss\n10,2.5\n20,1.25\n",
            "actual is truncated: loss ends at step 20, and the baseline's at 1000.",
        ),
        ('[{"step": 10, "loss": 2.5}, {"st', "actual is cut short or is not JSON"),
        (BASELINE.replace("20,", "21,"), "actual lacks loss at 1 baseline steps, first at 20."),
        (BASELINE + "15,nan\n", "loss is NaN at step 15 in actual."),
        ('[{"step": 10, "loss": Infinity}]', "loss is inf at step 10 in actual."),
        (BASELINE.replace("1.25", "#DIV/0!"), "actual has '#DIV/0!' as loss at line 3: that is no number."),
        (BASELINE + "10,2.4\n", "step 10 already has 2.5"),
        (BASELINE + BASELINE, "actual has no number as step at line 5."),
        ('step,loss\n10,"2,500"\n', "its comma may mark decimals or thousands"),
        ("step,loss\n10,2\n20,1,25\n", "more cells on line 3"),
        ("10,2.5\n20,1.25\n", "actual has no header"),
        ("[" * 100_000, "actual cannot be read as a curve"),
        (b"PK\x03\x04\x00", "actual is not a text file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_curve_fails_whatever_the_tolerance(check, actual, message):
    (case,) = check(actual, tolerance=100, better="lower")
    assert case.outcome is Outcome.FAILED
    assert message in case.message


@pytest.mark.parametrize("baseline", ["", "step,loss\n", "step,loss\n10,NaN\n", "step,time\n10,1\n", None])
def test_a_bad_baseline_fails(check, baseline):
    (case,) = check(BASELINE, baseline)
    assert case.outcome is Outcome.FAILED and "baseline" in case.message


def test_a_file_left_by_an_earlier_run_fails(check, tmp_path):
    assert verdicts(check(BASELINE, not_before=time.time())) == {"loss": True}
    os.utime(tmp_path / "actual", (time.time() - 60,) * 2)
    assert "was left by an earlier run" in check(None, not_before=time.time())[0].message


def test_a_failure_names_the_worst_step_and_both_values(check):
    (case,) = check("step,loss\n10,2.7\n20,1.75\n1000,1.0\n", tolerance=0.1)
    assert case.message == (
        "loss is 1.75 at step 20, and the baseline 1.25: 0.5 apart, with a tolerance of 0.1. "
        "2 of 3 points are outside, the first at step 10."
    )


@pytest.mark.parametrize(
    ("losses", "keys", "passes"),
    [
        ((2.5, 1.25, 1.05), {"tolerance": 0.05}, True),
        ((2.5, 1.25, 1.0501), {"tolerance": 0.05}, False),
        ((2.525, 1.25, 0.99), {"tolerance": 0.01, "relative": True}, True),
        ((2.5, 1.25, 1.025), {"tolerance": 0.01, "relative": True}, False),
        ((2.0, 1.0, 0.5), {"better": "lower"}, True),
        ((2.0, 1.0, 0.5), {"better": "higher"}, False),
        ((2.0, 1.0, 1.1), {"better": "lower"}, False),
        ((2.5, 1.25, 0), {"better": "lower"}, False),
        ((9, 1.25, 1), {"tail": 2}, True),
        ((9, 1.25, 1), {"tail": 30}, False),
    ],
)
def test_the_tolerance_holds_as_asked(check, losses, keys, passes):
    assert verdicts(check("step,loss\n10,{}\n20,{}\n1000,{}\n".format(*losses), **keys)) == {"loss": passes}


def test_each_list_of_records_with_steps_is_compared(check):
    curve = '{"train": [{"step": 1, "loss": 2}, {"step": 2, "loss": 1}], "eval": [{"step": 2, "loss": 3}]}'
    assert verdicts(check(curve.replace("3", "4"), curve)) == {"train.loss": True, "eval.loss": False}


def test_points_without_steps_are_matched_by_position(check):
    assert verdicts(check("[2.5, 1.25]", "loss\n2,5\n1,25\n")) == {"loss": True}
    assert "truncated" in check("[2.5]", "[2.5, 1.25]")[0].message


def test_a_final_loss_alone_is_a_curve(check):
    assert verdicts(check('{"loss": 2.01}', '{"loss": 2}', tolerance=0.01, relative=True)) == {"loss": True}


def test_each_series_is_a_case_but_clocks_and_words_are_not(check):
    baseline = "tokens,epoch,mlm loss,nsp_loss,wall_time,host\n1,0,1,1,100,a\n"
    actual = "tokens,epoch,MLM-Loss,nsp_loss,wall_time,host\n1,0,1,2,200,b\n"
    assert verdicts(check(actual, baseline, step="tokens")) == {"mlm_loss": True, "nsp_loss": False}
    assert verdicts(check(actual, baseline, series=("MLM loss",))) == {"mlm_loss": True}
    assert "Did you mean 'nsp_loss'" in check(actual, baseline, series=("nsp_los",))[0].detail


@pytest.mark.parametrize("name", ["duration_loss", "loss/time", "speed_loss", "deepspeed_accuracy"])
def test_a_series_is_compared_although_its_name_sounds_like_a_clock_or_a_speed(check, name):
    curve = f"step,loss,{name},train/step_time,train/speed\n1,1,2,2,2\n"
    assert verdicts(check(curve.replace("2", "3"), curve)) == {"loss": True, name: False}


@pytest.mark.parametrize(
    ("speeds", "passes"), [("1 95 96", True), ("94 94 200", False), ("0 0 0", False), ("", False)]
)
def test_speed_is_the_median_as_a_ratio_of_the_baselines(check, speeds, passes):
    rows = "".join(f"{step},1,{speed}\n" for step, speed in enumerate(speeds.split() or [""]))
    baseline = '{"steps": [{"step": 0, "loss": 1}], "samples_per_second": 100}'
    cases = check(f"step,loss,samples/s\n{rows}", baseline, min_speed=0.95)
    assert verdicts(cases) == {"loss": True, "speed": passes}


def test_the_history_keeps_one_final_value_and_speed_for_each_run(check, tmp_path):
    for run, loss in [("1", 1.5), ("2", 9), ("2", 1.25), ("3", "nan")]:
        check(f"step,loss,speed\n10,2,30\n20,{loss},30\n", "step,loss\n10,2\n20,1.5\n", run=run)
    runs = json.loads((tmp_path / "history.json").read_text())["runs"]
    assert [(each["run"], each["values"]) for each in runs] == [
        ("1", {"loss": 1.5, "speed": 30}),
        ("2", {"loss": 1.25, "speed": 30}),
    ]


def test_a_damaged_history_is_left_alone_and_mentioned(check, tmp_path):
    (tmp_path / "history.json").write_text('{"format": 1, "runs": [3]}')
    (case,) = check(BASELINE)
    assert case.outcome is Outcome.PASSED and "The history was not updated" in case.output
    assert (tmp_path / "history.json").read_text() == '{"format": 1, "runs": [3]}'


def test_the_plot_of_a_long_curve_is_small_and_keeps_its_spike(check, tmp_path):
    curve = "step,loss\n" + "".join(f"{step},{99 if step == 1234 else 1}\n" for step in range(5000))
    check(curve, curve)
    (plot,) = load_plots(tmp_path / "suite")
    assert len(plot["actual"]) < 700 and [1234, 99] in plot["actual"]


@pytest.mark.parametrize(
    ("actual", "baseline", "keys", "expected", "figure"),
    [
        ("bert-large-rocm5.1.1", "bert-large-rocm4.3.1", {}, {"loss": False}, "0.0682 apart"),
        ("bert-large-rocm5.1.1.string-losses", "bert-large-rocm4.3.1", {"tail": 4}, {"loss": True}, ": 0.01"),
        ("roberta-large-rocm4.3.1-det", "roberta-large-rocm4.3.1", {}, {"loss": False}, ""),
        ("roberta-large-rocm4.3.1-det", "roberta-large-rocm4.3.1", {"tail": 4}, {"loss": False}, ""),
        ("roberta-large-rocm4.3.1", "roberta-large-rocm4.3.1-det", {}, {"loss": False}, ""),
        (
            "bert-large-rocm4.3.1-det",
            "bert-large-rocm4.3.1",
            {"min_speed": 0.95},
            {"loss": True, "speed": False},
            "0.916",
        ),
    ],
)
def test_onnxruntimes_baselines_get_the_known_verdicts(
    check, corpus, actual, baseline, keys, expected, figure
):
    files = [
        (corpus / f"curves/ci-mi100.huggingface.{name}.json").read_bytes() for name in (actual, baseline)
    ]
    cases = check(*files, tolerance=0.05, **keys)
    assert verdicts(cases) == expected
    assert figure in cases[-1].message
