"""`rebuild --ray` on two nodes gives the tables of a local rebuild."""

import random
import secrets
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from compare import close_to
from faults import LONG, cpu
from harness import VDISCOPE, at, rows, run, store_live, wait_for
from test_any_order import VIEWS, simulated_lines

# The first midnight, where two partitions meet.
MIDNIGHT = 14 * 60


@pytest.fixture(scope="module")
def cluster(seaweed):
    """Two nodes with one processor each."""
    # Ray's sockets need a short path.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home,
        pytest.MonkeyPatch.context() as patch,
    ):
        # Without this file the head asks the clouds' metadata services where it runs.
        (Path(home) / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        patch.setenv("HOME", home)
        patch.setenv("RAY_TMPDIR", home)
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        # Keeps Ray on 127.0.0.1, also on Linux. It is read on import.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        from ray.cluster_utils import Cluster

        nodes = Cluster(shutdown_at_exit=False)
        try:
            for _ in range(2):
                nodes.add_node(num_cpus=1, include_dashboard=False)
            yield nodes
        finally:
            nodes.shutdown()


def busy_worker(node):
    """A process of that node which is in the middle of a task, if there is one."""
    for process in psutil.Process(node.all_processes["raylet"][0].process.pid).children():
        with suppress(psutil.NoSuchProcess):
            if "ray::_work" in process.cmdline():
                return process
    return None


def with_history(data, estate):
    lines = [line for group in simulated_lines(random.Random(3)).values() for line in group]
    lines += [cpu(at(minute), 99, "night") for minute in range(MIDNIGHT - 20, MIDNIGHT + 20)]
    # No task sees both of these, which share a short name.
    lines += [cpu(at(), 10, "twin.north.example"), cpu(at(2000), 20, "twin.south.example")]
    store_live(data, "\n".join(lines))
    if LONG:
        store_live(data, estate.lines())
    return data


def assert_same_tables(data, local):
    for view in (*VIEWS, "stored.pool_hours", "stored.site_baselines", "stored.contacts"):
        expected, found = (rows(each, f"FROM {view} ORDER BY ALL") for each in (local, data))
        assert found == [close_to(row, rel=1e-9) for row in expected], view


@pytest.fixture(scope="module")
def local(tmp_path_factory, estate):
    data = with_history(tmp_path_factory.mktemp("local") / "data", estate)
    run("rebuild", "--data", data)
    return data


def test_a_local_store_that_the_nodes_can_see(cluster, data, local, estate):
    with_history(data, estate)
    (data / "inventory.csv").write_text("host,pool\nnight,outdated\n")
    run("rebuild", "--data", data)
    (data / "inventory.csv").unlink()
    run("rebuild", "--ray", cluster.address, "--data", data)
    assert_same_tables(data, local)


def test_a_shared_store_while_a_worker_and_then_a_node_are_killed(cluster, on_s3, local, estate):
    data = with_history(on_s3("data"), estate)
    command = [VDISCOPE, "rebuild", "--ray", cluster.address, "--data", data]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as rebuild:
        (other,) = cluster.worker_nodes
        wait_for(lambda: busy_worker(cluster.head_node)).kill()
        wait_for(lambda: busy_worker(other))
        cluster.remove_node(other, allow_graceful=False)
        said = rebuild.communicate(timeout=600)[1]
    assert rebuild.returncode == 0, said
    assert_same_tables(data, local)
    assert rows(
        data, "SELECT started_at, last_seen_at FROM findings WHERE host = 'night' AND rule <> 'silence'"
    ) == [{"started_at": at(MIDNIGHT - 20), "last_seen_at": at(MIDNIGHT + 20)}]
    twins = rows(data, "SELECT DISTINCT host FROM host_minutes WHERE host LIKE 'twin%' ORDER BY host")
    assert [each["host"] for each in twins] == ["twin", "twin.south.example"]
