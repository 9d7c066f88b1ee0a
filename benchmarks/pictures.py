"""Draw the manual's pictures of the demo, a mosaic, the live view and the report, into docs/images."""

import io
import tempfile
from pathlib import Path

from PIL import Image

import flimctl
from flimctl.cli import main as command
from flimctl.plans import gate_sweep, tile_mosaic
from tests.browser import chromium

IMAGES = Path(__file__).parent.parent / "docs" / "images"


def keep(name: str, png: bytes) -> None:
    Image.open(io.BytesIO(png)).convert("RGB").save(IMAGES / f"{name}.jpg", quality=80, optimize=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        command(["demo", "--out", scratch])
        keep("demo", (folder / "demo.png").read_bytes())
        with flimctl.Session(store=folder / "runs") as session:
            camera, laser, stage = map(session.devices.get, ("camera", "laser", "stage"))
            session.subscribe("lsq")
            session.RE(gate_sweep(camera, laser, md={"sample": "Simulated cells"}))
            session.results(-1)
            flimctl.report(session.db[-1], folder / "run.html")
            view, pngs = session.view(file=folder / "live.png"), []

            def photograph(name: str, document: object) -> None:
                if name == "event":
                    view.wait()
                    pngs.append(view.png)

            session.RE(tile_mosaic(camera, laser, stage, grid=(3, 2), md={"sample": "Slide 4"}), photograph)
            keep("live", pngs[4])
            mosaic = flimctl.plots.lifetime_map(flimctl.stitch(session.results(-1)))
            mosaic.savefig(folder / "mosaic.png", dpi=110)
            keep("mosaic", (folder / "mosaic.png").read_bytes())
        with chromium() as page:
            page.open(folder / "run.html").click_phasor(0.74, 0.44)
            keep("report", page.driver.get_screenshot_as_png())


if __name__ == "__main__":
    main()
