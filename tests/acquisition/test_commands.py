import os
import re
import subprocess
import sys
from pathlib import Path

from bench import small_session, sweep

import flimctl
from flimctl.cli import main


def test_runs_lists_each_acquisition_on_one_line(tmp_path, capsys):
    with small_session(tmp_path / "runs") as session:
        first, second = sweep(session), sweep(session, repeats=2, md={"sample": "HeLa\n\x1b[2J{0}"})
    assert main(["runs", "--store", str(tmp_path / "runs")]) == 0
    _, one, two = capsys.readouterr().out.splitlines()
    assert one.split()[:2] == ["1", first[:8]]
    assert two.split()[1] == second[:8]
    assert two.split()[4:] == ["gate_sweep", "2", "success", "HeLa", "[2J{0}"]


def test_mistakes_are_one_line(tmp_path, capsys):
    assert main(["runs", "--store", str(tmp_path / "none")]) == 1
    assert main(["shell", "no-such-profile", "--store", str(tmp_path / "none")]) == 1
    no_store, no_profile = capsys.readouterr().err.splitlines()
    assert "not a flimctl store" in no_store
    assert "no-such-profile" in no_profile
    assert not list(tmp_path.iterdir())


def test_the_shell_runs_the_first_sweep_of_the_manual(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "first-sweep.md").read_text("utf-8")
    typed = re.search(r"```ipython\n(.*?)```", page, re.S)[1]
    typed += "print('scan', db[-1].start['scan_id'], stage.x.get())\n"
    shell = subprocess.run(
        [sys.executable, "-c", "import flimctl.cli; raise SystemExit(flimctl.cli.main(['shell']))"],
        input=typed,
        cwd=tmp_path,
        env=os.environ | {"IPYTHONDIR": str(tmp_path / "ipython")},
        capture_output=True,
        text=True,
        timeout=300,
        check=True,
    )
    assert "scan 1 0.0" in shell.stdout
    assert 0.5 < float(re.search(r"median (\S+) ns", shell.stdout)[1]) < 5
    assert (tmp_path / "first.png").exists()
    with flimctl.open_store(tmp_path / "runs") as db:
        assert flimctl.read(db[-1]).counts.shape == (30, 500, 1024)
