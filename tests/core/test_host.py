import psutil
import pytest

from breakeven.core import host
from breakeven.core.host import thread_environment
from breakeven.output import warnings


@pytest.fixture
def files(tmp_path, monkeypatch):
    """An idle machine of 48 cores, with the system files that the test writes."""
    monkeypatch.setattr(host, "ROOT", tmp_path)
    monkeypatch.setattr(host, "_cpus", lambda: set(range(48)))
    monkeypatch.setattr(psutil, "cpu_percent", lambda interval: 0)
    for key in host.THREAD_SETTINGS:
        monkeypatch.delenv(key, raising=False)

    def write(contents):
        for name, text in contents.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


@pytest.mark.parametrize(
    "contents",
    [
        {"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "200000 100000"},
        {
            "proc/self/cgroup": "0::/pod/box",
            "sys/fs/cgroup/pod/cpu.max": "250000 100000",
            "sys/fs/cgroup/pod/box/cpu.max": "max 100000",
        },
        {
            "proc/self/cgroup": "3:cpu,cpuacct:/docker/abc",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": 200000,
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": 100000,
        },
    ],
)
def test_a_cpu_quota_sets_the_threads_and_is_warned_of(files, contents):
    files(contents)
    assert set(thread_environment(None).values()) == {"2"}
    assert any("quota is 2 of the 48" in warning for warning in warnings.about_machine())


def test_without_a_quota_the_libraries_choose(files):
    files({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "max 100000"})
    assert thread_environment(None) == {}


def test_a_memory_limit_counts(files):
    files({"proc/self/cgroup": "0::/", "sys/fs/cgroup/memory.max": 2**28})
    assert host.memory_bytes() == host.available_bytes() == 2**28


def test_each_last_level_cache_counts_once(files):
    for cpu in range(48):
        for index, (level, size, sharers) in enumerate([(2, "1024K", cpu), (3, "32768K", cpu // 8)]):
            folder = f"sys/devices/system/cpu/cpu{cpu}/cache/index{index}"
            files({f"{folder}/level": level, f"{folder}/size": size, f"{folder}/shared_cpu_list": sharers})
    assert host.cache_bytes() == 6 * 32 * 2**20


def test_a_slow_setting_is_named_and_a_secret_is_not_recorded(files, monkeypatch):
    monkeypatch.setenv("MKL_ENABLE_INSTRUCTIONS", "AVX2")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("CUDA_API_TOKEN", "secret")
    said = " ".join(warnings.about_machine())
    assert "unset MKL_ENABLE_INSTRUCTIONS" in said and "unset OMP_NUM_THREADS" in said
    assert "secret" not in host.settings().values()


def test_an_arm_cpu_has_its_own_name(files, monkeypatch):
    files({"proc/cpuinfo": "processor: 0\nCPU part: 0xd4f"})
    monkeypatch.setattr(host, "_output_of", lambda *command: "Vendor ID: ARM\n  Model name:   Neoverse-V2")
    assert host.cpu_name.__wrapped__() == "Neoverse-V2"


def test_every_cluster_s_cache_counts_on_an_apple_chip(files, monkeypatch):
    levels = {"l2cachesize": (16 * 2**20, 4 * 2**20), "physicalcpu": (12, 4), "cpusperl2": (6, 4)}
    keys = {f"hw.perflevel{at}.{key}": x for key, each in levels.items() for at, x in enumerate(each)}
    monkeypatch.setattr(host, "_sysctl", lambda key: str((keys | {"hw.nperflevels": 2}).get(key, "")))
    assert host.cache_bytes() == 36 * 2**20


@pytest.mark.parametrize("policy", ["default", "interleave:0-1"])
def test_two_sockets_are_warned_of_unless_memory_is_spread_over_both(files, policy):
    files({f"sys/devices/system/cpu/cpu{cpu}/node{cpu // 24}/online": 1 for cpu in range(48)})
    files({"proc/self/numa_maps": f"55d0 {policy} file=/usr/bin/python3"})
    assert any("numactl" in each for each in warnings.about_machine()) == (policy == "default")


def test_the_tpu_compiler_s_flags_are_recorded(monkeypatch):
    monkeypatch.setenv("LIBTPU_INIT_ARGS", "--xla_tpu_x=1")
    assert host.settings()["LIBTPU_INIT_ARGS"] == "--xla_tpu_x=1"
