import pytest

from ge_core.compiler.cgroups import cpu_quotas

V1 = {"cpu.cfs_quota_us": "150000\n", "cpu.cfs_period_us": "100000\n"}
V2 = {"cpu.max": "150000 100000\n"}


@pytest.mark.parametrize(
    ("membership", "mount", "folder", "files", "quotas"),
    [
        ("3:cpuacct,cpu:/a", "/ @/m rw - cgroup cgroup rw,cpu,cpuacct", "m/a", V1, [2]),
        ("3:cpuacct,cpu:/a", "", "usual/cpu,cpuacct/a", V1, [2]),
        ("3:cpu:/a b/c", "/ @/m rw shared:1 master:2 - cgroup none rw,cpu", "m/a b", V1, [2]),
        ("3:cpu:/docker/1", "/docker/1 @/m ro - cgroup cgroup rw,cpu", "m", V1, [2]),
        ("3:cpuset:/a", "/ @/m rw - cgroup cgroup rw,cpuset", "m/a", V1, []),
        ("0::/a b:c", "/ @/m rw - cgroup2 cgroup2 rw", "m/a b:c", V2, [2]),
        ("0::/a b/c", r"/a\040b @/m\040-\040\134n rw - cgroup2 none rw", r"m - \n/c", V2, [2]),
        ("0::/a", "/b @/m rw - cgroup2 cgroup2 rw", "m", V2, []),
        ("0::/../a", "/ @/m rw - cgroup2 cgroup2 rw", "m", V2, []),
        ("0::/", "/ @/m rw - cgroup2 cgroup2 rw", "m", {"cpu.max": "max 100000"}, []),
        ("0::/", "/ @/m rw - cgroup2 cgroup2 rw", "m", {"cpu.max": "5 0"}, []),
        ("nonsense", "nonsense", "usual", V2, []),
    ],
)
def test_quotas_are_found_where_they_are_mounted(
    tmp_path, membership, mount, folder, files, quotas
):
    (tmp_path / folder).mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / folder / name).write_text(text)
    (tmp_path / "membership").write_text(f"9:name=systemd:/\n{membership}\n")
    (tmp_path / "mounts").write_text(f"37 36 0:33 {mount.replace('@', str(tmp_path))}\n")
    found = cpu_quotas(tmp_path / "membership", tmp_path / "mounts", tmp_path / "usual")
    assert [*found] == quotas
