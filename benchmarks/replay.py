"""How many half-megapixel sweeps a second the whole path carries: documents, store, `lsq`, stored maps."""

import tempfile
import time
from pathlib import Path

import flimctl
from flimctl.plans import gate_sweep

SWEEPS = 60
REPLAY = """
devices.laser = {driver = "sim-laser"}
devices.camera = {driver = "replay-camera", laser = "laser", store = "recorded", real_time = false}
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with flimctl.Session(
            store=folder / "recorded", overrides={"camera": {"real_time": False}}
        ) as session:
            session.RE(gate_sweep(session.devices["camera"], session.devices["laser"], repeats=4))
        (folder / "replay.toml").write_text(REPLAY, "utf-8")
        with flimctl.Session(folder / "replay.toml", folder / "runs") as session:
            camera, laser = session.devices["camera"], session.devices["laser"]
            for analysis in (None, "lsq"):
                if analysis:
                    session.subscribe(analysis, wait=True)
                began, processor = time.perf_counter(), time.process_time()
                (uid,) = session.RE(gate_sweep(camera, laser, repeats=SWEEPS))
                if analysis:
                    assert session.results(uid, analysis).sizes["time"] == SWEEPS
                rate_hz, own_s = (
                    SWEEPS / (time.perf_counter() - began),
                    (time.process_time() - processor) / SWEEPS,
                )
                print(f"Replay into the store, with {analysis}: {rate_hz:.1f} sweeps a second (target 5);")
                print(f"  the acquiring process works {own_s:.3f} s on each")


if __name__ == "__main__":
    main()
