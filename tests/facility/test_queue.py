import os
import shutil
import subprocess

import psutil
import pytest
from bluesky_queueserver_api import BPlan
from plates import command, free_port, protocol, wait_until

import flimctl
from flimctl.cli import main
from flimctl.queue.client import connected

pytestmark = pytest.mark.skipif(
    not (shutil.which("redis-server") or os.environ.get("FLIMCTL_TEST_DATA")), reason="Redis is not installed"
)


def test_protocols_and_plans_go_through_a_real_queue(tmp_path, own_home, capsys):
    port, store = str(free_port()), tmp_path / "runs"
    path = protocol(
        tmp_path, "acquire: {gates: 4}", sequence="time_plan: {interval: 600, loops: 2}", wells="A1:A2"
    )

    def queue(*arguments, code=0):
        assert main(["queue", *map(str, arguments), "--port", port]) == code
        said = capsys.readouterr()
        return said.out + said.err

    assert "flimctl queue start" in queue("list", code=1)
    start = ("queue", "start", tmp_path / "reader.toml", "--store", store, "--port", port)
    with command(*start, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as server:
        try:
            assert any("is ready" in line for line in server.stdout)
            family = psutil.Process(server.pid).children(recursive=True)
            listening = [
                own.laddr for child in family for own in child.net_connections() if own.status == "LISTEN"
            ]
            assert set(listening) == {("127.0.0.1", int(port)), ("127.0.0.1", int(port) + 1)}
            with pytest.raises(flimctl.FlimctlError, match="No queue answers this key"):  # noqa: SIM117
                with connected(int(port), key="a" * 40, answer_s=0.3) as stranger:
                    stranger.state()

            first = queue("submit", path).split()[2].rstrip(".")
            wait_until(
                lambda: any("Image 2 of" in log.read_text("utf-8") for log in tmp_path.glob("*/log.txt"))
            )
            second, third = (
                queue("submit", protocol(tmp_path, wells="B1:B3")).split()[2][:8] for _ in range(2)
            )
            assert "beyond its travel" in queue(
                "submit", protocol(tmp_path, sequence="z_plan: {relative: [900]}"), code=1
            )
            queue("remove", third)
            assert "is paused" in queue("pause")
            assert [line.split()[:2] for line in queue("list").splitlines()[:-1]] == [
                [first, "paused"],
                [second, "waiting"],
            ]
            assert "is halted" in queue("stop")
            with connected(int(port)) as own:
                own.api.item_add(BPlan("gate_sweep", "camera", "laser", gates=5, md={"sample": "direct"}))
            queue("resume")
            wait_until(lambda: queue("list").count("completed") == 2)
            assert queue("list").split()[:2] == [first, "stopped"]
        finally:
            server.terminate()
            said = server.stdout.read()
    assert not psutil.wait_procs(family, 20)[1]
    assert not any(key.read_text("utf-8") in said for key in own_home.rglob("*.key"))
    with flimctl.open_store(store) as db:
        assert [run.stop["num_events"]["primary"] for run in db.values()] == [2, 3, 1]
        assert db[-1].start["sample"] == "direct"
