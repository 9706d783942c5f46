"""Without a network, a cell runs on what the caches hold."""

import json
import sys

import pytest

from tests.core.environment.offline import VALUE, cut_off, everything
from tests.core.environment.packages import nightly


def age(tmp_path, days=2):
    for stamp in tmp_path.glob("cache/*/*/citasks-stamp.json"):
        record = json.loads(stamp.read_text())
        earlier = {
            key: record[key] - days * 86400 for key in ("resolved_at", "installed_at") if key in record
        }
        stamp.write_text(json.dumps(record | earlier))


def test_an_old_resolution_stays_and_an_edited_checkout_is_built(packaged, index, tmp_path):
    index.add_torch("2.4.0+cpu", at="cpu")
    packaged.write({"../index/r.txt": "numpy\n"})
    packaged.cell(
        f'{VALUE}install = ["-r {index.url("r.txt")}"]\ntorch-index = "{index.url("cpu")}"',
        torch="2.4",
        cuda="cpu",
    )
    packaged.nox().expect(0)
    age(tmp_path)
    assert "so the resolution of 20" in cut_off(packaged).expect(0).stderr
    packaged.write({"pkg/__init__.py": "from pkg.new import VALUE", "pkg/new.py": "VALUE = 2"})
    ran = cut_off(packaged).expect(0)
    assert "value 2" in ran.stdout and "an index cannot be reached" in ran.stderr
    packaged.write({"METADATA": "Requires-Dist: pytest\n"})
    assert "Check the network" in cut_off(packaged).expect(1).stderr


def test_an_image_keeps_what_was_added_to_it(packaged, tmp_path):
    packaged.run(sys.executable, "-m", "venv", "--without-pip", "../image").expect(0)
    packaged.env["PATH"] = f"{tmp_path / 'image/bin'}:{packaged.env['PATH']}"
    packaged.cell(VALUE)
    packaged.nox("--no-venv").expect(0)
    age(tmp_path)
    packaged.write({"pkg/__init__.py": "VALUE = 2"})
    assert "value 2" in cut_off(packaged, "--no-venv").expect(0).stdout


@pytest.mark.parametrize("torch", ["nightly", "latest"])
def test_the_newest_torch_is_never_an_old_one_for_lack_of_a_network(project, index, tmp_path, torch):
    index.add_torch(f"{nightly('2.5.0') if torch == 'nightly' else '2.5.0'}+cpu", at="cpu")
    project.cell(f'torch-index = "{index.url("cpu")}"\nsuites.a.command = "true"', torch=torch, cuda="cpu")
    project.nox("--install-only").expect(0)
    cut_off(project, CITASKS_OFFLINE="1").expect(0)
    age(tmp_path)
    for switch in "01":
        assert f'which torch is "{torch}" today' in cut_off(project, CITASKS_OFFLINE=switch).expect(1).stderr


def test_install_only_prepares_all_and_the_switch_then_never_tries(packaged, index, tmp_path):
    packaged.write({"../index/weights.bin": "1234"})
    packaged.cell(everything(index))
    packaged.nox("--install-only").expect(0)
    assert not (packaged.root / "test-reports").exists()
    age(tmp_path)
    packaged.write({"pkg/new.py": ""})
    index.requests.clear()
    packaged.nox("-s", "tests", "checks", env={"CITASKS_OFFLINE": "1"}).expect(0)
    assert index.requests == []
    cut_off(packaged, "-s", "tests", "checks", CITASKS_OFFLINE="1").expect(0)
    assert [outcome for _, outcome in packaged.outcomes()] == ["passed"] * 3
    packaged.write({"METADATA": "Requires-Dist: torchvision\n"})
    assert "unset CITASKS_OFFLINE" in cut_off(packaged, CITASKS_OFFLINE="1").expect(1).stderr
