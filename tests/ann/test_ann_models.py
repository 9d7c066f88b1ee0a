"""Model files, and which data a model may be applied to."""

import pickle
import shutil
from dataclasses import replace
from importlib.resources import files

import numpy as np
import pytest
import xarray as xr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scenes import G30, G200, GATE, noisy

import flimctl
from flimctl import GateResponse, InputError
from flimctl_ann import Ann, load_model

SHIPPED = files("flimctl_ann") / "models"
G30_MODEL = SHIPPED / "gates-30.npz"


def sweep(delay_ns=G30, response=GATE):
    return noisy(delay_ns, response, 2.0, 1_200, 1, shape=(2, 8))


def test_the_model_is_chosen_by_schedule_and_recorded():
    for name, delay_ns, preset in [
        ("gates-30", G30, None),
        ("gates-200", G200, None),
        ("paper-200", G200, "paper"),
    ]:
        maps = flimctl.analyze(sweep(delay_ns), "ann", preset=preset)
        assert maps.attrs["model"] == load_model(SHIPPED / f"{name}.npz").digest


def test_the_shipped_models_are_small_and_have_their_cards():
    for path in SHIPPED.glob("*.npz"):
        assert path.stat().st_size < 200_000
        assert path.with_suffix(".md").read_text(encoding="utf-8") == load_model(path).card
    paper = load_model(SHIPPED / "paper-200.npz").paper
    assert [layer.shape for layer in paper] == [(201, 100), (101, 50), (51, 25), (26, 1)]


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (lambda: sweep(np.arange(30) * 0.5), {}),
        (lambda: sweep(G30 + 0.036), {}),
        (lambda: sweep(G30[:29]), {}),
        (lambda: sweep(np.arange(31) * 0.504), {}),
        (lambda: sweep(G30[::-1]), {}),
        (lambda: sweep(response=GateResponse(3.8, 2, 4.5)), {}),
        (lambda: replace(sweep(), period_ns=20.0), {}),
        (lambda: replace(sweep(), exposure_s=xr.DataArray(np.linspace(1, 2, 30), dims="delay")), {}),
        (lambda: replace(sweep(), noise=flimctl.Analog(0.0, 1.0, 2.0)), {}),
        (lambda: replace(sweep(), kind="tcspc", response=flimctl.GaussianResponse(3.0, 0.5)), {}),
        (sweep, {"window_ns": (0, 12)}),
    ],
)
def test_a_model_is_never_applied_to_another_axis(data, options):
    with pytest.raises(InputError, match="was trained for 30 gates"):
        flimctl.analyze(data(), "ann", model=G30_MODEL, **options)
    with pytest.raises(InputError, match="No model is trained"):
        Ann(**options).for_live_runs().analyze(data())


def test_a_window_can_cut_a_longer_sweep_down_to_a_models():
    longer = sweep(np.arange(40) * 0.504)
    cut = flimctl.analyze(longer, "ann", window_ns=(0, 14.7))
    xr.testing.assert_equal(cut.tau, flimctl.analyze(longer.isel(delay=slice(30)), "ann").tau)


def test_an_empty_image_trains_nothing(cache):
    data = sweep(G30[:20])
    maps = Ann().analyze(replace(data, counts=0 * data.counts))
    assert (maps.status == flimctl.Status.TOO_DIM).all()
    assert not cache.exists()


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def rewritten(path, **changes):
    with np.load(G30_MODEL) as archive:
        arrays = dict(archive)
    changed = arrays | {name: change(arrays[name]) for name, change in changes.items()}
    np.savez(path, **{name: array for name, array in changed.items() if array is not None})
    return path


def test_loading_runs_no_code(tmp_path):
    trap = Trap(tmp_path / "sprung")
    (tmp_path / "pickle.npz").write_bytes(pickle.dumps(trap))
    for path in (
        tmp_path / "pickle.npz",
        rewritten(tmp_path / "in.npz", decoder_0=lambda _: np.array([trap])),
    ):
        with pytest.raises(InputError, match="damaged"):
            load_model(path)
    assert not trap.path.exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"estimator_1": lambda layer: layer[:-1]}, "do not fit together"),
        ({"estimator_1": lambda layer: layer * np.nan}, "not finite"),
        ({"decoder_2": lambda _: None}, "lacks a layer"),
        ({"decoder_0": lambda _: np.zeros(30_000_000, "u1")}, "over 20 MB"),
        ({"metadata": lambda _: None}, "metadata"),
        (
            {"metadata": lambda text: np.frombuffer(bytes(text).replace(b'"format":1', b'"format":2'), "u1")},
            "format",
        ),
        ({"metadata": lambda text: np.frombuffer(bytes(text).replace(b"29,30]", b"29,99]"), "u1")}, "groups"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(tmp_path, changes, cause):
    with pytest.raises(InputError, match=f"wrong.npz is damaged.*{cause}.*flimctl train"):
        flimctl.analyze(sweep(), "ann", model=rewritten(tmp_path / "wrong.npz", **changes))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(place=st.floats(0, 0.999), cut=st.booleans())
def test_damage_is_refused_or_harmless(tmp_path, place, cut):
    content = bytearray(G30_MODEL.read_bytes())
    at = int(place * len(content))
    content[at] ^= 0x55
    (tmp_path / "model.npz").write_bytes(content[:at] if cut else content)
    try:
        digest = load_model(tmp_path / "model.npz").digest
    except InputError:
        return
    assert digest == load_model(G30_MODEL).digest


def test_a_missing_file_and_a_damaged_cache_name_the_file(cache):
    with pytest.raises(InputError, match=r"no model file .*absent\.npz"):
        flimctl.analyze(sweep(), "ann", model="absent.npz")
    cache.mkdir()
    shutil.copy(G30_MODEL.with_suffix(".md"), cache / "broken.npz")
    with pytest.raises(InputError, match=r"broken\.npz is damaged.*Delete it"):
        flimctl.analyze(sweep(), "ann")
