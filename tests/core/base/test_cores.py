"""A container's quota limits the cores. A folder stands in for the kernel's control groups."""

import pytest

from citasks.core.base import cores

pytestmark = pytest.mark.quick

V1 = {"cpu/cpu.cfs_quota_us": "250000\n", "cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "400000 100000\n"}, 4),
        ("0::/", {"cpu.max": "max 100000\n"}, 64),
        ("0::/", {"cpu.max": "50000 100000\n"}, 1),
        ("0::/pod/job", {"pod/cpu.max": "200000 100000", "pod/job/cpu.max": "max 100000"}, 2),
        ("4:memory:/x\n3:cpu,cpuacct:/docker/abc", V1, 3),
        ("3:cpu:/", {**V1, "cpu/cpu.cfs_quota_us": "-1\n"}, 64),
        (None, {}, 64),
    ],
)
def test_the_smallest_quota_counts(tmp_path, monkeypatch, groups, files, expected):
    monkeypatch.setattr(cores, "visible_cores", lambda: 64)
    for name, text in {**files, **({"../../../proc/self/cgroup": groups} if groups else {})}.items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert cores.usable_cores(tmp_path) == expected


@pytest.mark.parametrize(
    ("groups", "file"), [("0::/job", "job/memory.max"), ("4:memory:/job", "memory/memory.limit_in_bytes")]
)
def test_a_containers_limit_caps_the_memory(tmp_path, groups, file):
    for name, text in {"proc/self/cgroup": groups, f"sys/fs/cgroup/{file}": "4096\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert cores.usable_memory(tmp_path) == 4096
