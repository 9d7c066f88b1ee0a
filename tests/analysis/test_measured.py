"""Files from other laboratories, against the slow reference and against their authors' answers."""

import numpy as np
import published
import pytest
import reference
import xarray as xr

import flimctl
from flimctl.cli import main


def compare_with_scipy(data, maps, share):
    """Refit pixels across the range of brightness. `share(edges_ns, tau_ns)` is the reference's model."""
    step_ns = data.delay_ns[1]
    used = (data.delay_ns >= maps.window_start_ns.item()) & (data.delay_ns <= maps.window_stop_ns.item())
    edges_ns = np.append(data.delay_ns[used], data.delay_ns[used][-1] + step_ns)
    good = np.argwhere(maps.status.values == 0)
    good = good[np.argsort(maps.photons.values[*good.T])]
    for y, x in good[np.linspace(0, len(good) - 1, 12).astype(int)]:
        counts = data.counts.isel(y=y, x=x).values[used].astype(float)
        slow = reference.fit(
            counts, lambda p: p[1] * share(edges_ns, p[0]) + p[2], [1, counts.sum(), 0.1], [0.02, 0, 0]
        )
        assert abs(maps.tau[y, x] - slow[0]) < 0.15 * maps.tau_sd[y, x]


@pytest.mark.parametrize(("name", "photons", "binning"), [("z1", 150_363, 8), ("z10", 726_942, 4)])
def test_hazelnut_from_the_command_line(measured, tmp_path, capsys, name, photons, binning):
    path = measured / f"hazelnut/ptu_stack_FLIM_{name}.ptu"
    assert main(["analyze", str(path), "--set", f"binning={binning}", "--out", str(tmp_path)]) == 0
    assert f"{photons:,} in the file" in capsys.readouterr().out
    maps = xr.load_dataset(tmp_path / f"{path.stem}-lsq.nc")
    assert maps.photons.sum() == photons
    assert maps.photons.where(maps.status == 0).sum() > 0.8 * photons
    data, center_ns, sigma_ns = (
        flimctl.read(path).bin(binning),
        maps.response_center_ns.item(),
        maps.response_sigma_ns.item(),
    )
    compare_with_scipy(
        data,
        maps,
        lambda edges_ns, tau_ns: reference.gaussian_tcspc(
            edges_ns, data.period_ns, tau_ns, center_ns, sigma_ns
        ),
    )


def test_nadh_from_the_command_line(measured, tmp_path):
    path, irf = measured / "pytcspc/SDT_c01.sdt", measured / "pytcspc/IRF.sdt"
    assert main(["analyze", str(path), "--irf", str(irf), "--set", "binning=8", "--out", str(tmp_path)]) == 0
    maps = xr.load_dataset(tmp_path / "SDT_c01-lsq.nc")
    assert maps.photons.sum(["y", "x"]).values.tolist() == [5_359, 227_683]
    data, maps = flimctl.read(path, response=irf).isel(channel=1).bin(8), maps.isel(channel=1)
    # The response as its authors prepare it: the main pulse, less the floor.
    record = data.response.counts
    pulse = (record - record.sel(delay=slice(8, 10)).mean()).sel(delay=slice(2.93, 3.75))
    at_ns = pulse.delay.values + record.delay.values[1] / 2 + maps.response_shift_ns.item()
    compare_with_scipy(
        data,
        maps,
        lambda edges_ns, tau_ns: reference.measured_tcspc(
            edges_ns, data.period_ns, tau_ns, at_ns, pulse.values
        ),
    )


@pytest.mark.parametrize("study", published.STUDIES)
def test_published_answers(measured, study):
    for answer in study(measured):
        assert answer.as_authors == pytest.approx(answer.published, rel=0.03, abs=answer.uncertainty), answer
        if answer.is_mean:
            assert answer.by_default == pytest.approx(answer.published, rel=0.05), answer
