"""Training with TensorFlow, briefly, and the kernel against Keras."""

import re
import shlex
from dataclasses import replace
from functools import partial
from importlib.resources import files

import numpy as np
import pytest
import scenes
import xarray as xr
from scenes import G30, G200, GATE, coverage, noisy, rms, uniform

import flimctl
import flimctl_ann
from flimctl import GateResponse, InputError
from flimctl.api import Setup, expected_counts
from flimctl.cli import main
from flimctl.plans import gate_sweep
from flimctl_ann import Ann, load_model, train
from flimctl_ann.encoding import encoding, features

BRIEF = {"steps": 1500, "curves": 100_000}


@pytest.fixture
def brief_training(monkeypatch):
    """Make the training that an analysis starts by itself a short one."""
    monkeypatch.setattr(flimctl_ann.analysis, "train_for", partial(flimctl_ann.analysis.train_for, **BRIEF))


@pytest.mark.parametrize("name", ["gates-200", "paper-200"])
def test_inference_equals_keras(name):
    from flimctl_ann.learning import to_keras

    model = load_model(files("flimctl_ann") / f"models/{name}.npz")
    data = replace(noisy(G200, GATE, uniform(0.6, 4.9), 14_000, 2), response=GateResponse())
    maps, recipe = flimctl.analyze(data, "ann", model=model.path), model.metadata.recipe
    if model.paper:
        counts = data.counts.stack(pixel=["y", "x"]).values.astype(float)
        counts -= counts[:5].mean(axis=0)
        tau_ns = to_keras(model.paper, "relu")((counts / counts.max(axis=0)).T).numpy()[:, 0]
    else:
        setup = Setup(data)
        inputs = features(setup, encoding(setup, recipe, model.metadata.group_stop))
        middle, half = recipe.log_tau_scale()
        tau_ns = np.exp(to_keras(model.estimator, "silu")(inputs.T).numpy()[:, 0] * half + middle)
    answered = maps.status.values.ravel() == 0
    assert answered.mean() > 0.99
    np.testing.assert_allclose(maps.tau.values.ravel()[answered], tau_ns[answered], rtol=1e-4)


def test_a_live_run_gives_the_command_and_then_uses_its_model(tmp_path, cache, capsys):
    overrides = {"camera": {"shape": (48, 64), "real_time": False, "seed": 0}}
    with flimctl.Session("sim-widefield", store=tmp_path / "runs", overrides=overrides) as session:
        session.subscribe("ann")
        plan = partial(
            gate_sweep, session.devices["camera"], session.devices["laser"], gates=24, step_ns=0.72
        )
        (uid,) = session.RE(plan(exposure_s=0.2))
        with pytest.raises(InputError, match=r"24 gates.*cannot wait") as refusal:
            session.results(uid, "ann")
        assert not cache.exists()

        command = shlex.split(re.search("flimctl (train .*)", str(refusal.value))[1])
        command[command.index("STORE")] = str(tmp_path / "runs")
        assert main([*command, *(f"--set={key}={value}" for key, value in BRIEF.items())]) == 0
        printed = capsys.readouterr()
        assert "Training: 100%" in printed.err
        (card,) = cache.glob("*.md")
        assert "CRLB" in card.read_text(encoding="utf-8")
        assert card.read_text(encoding="utf-8") in printed.out

        (uid,) = session.RE(plan(exposure_s=0.2))
        maps, truth = session.results(uid, "ann").load(), session.devices["camera"].truth()
    bright = maps.where((maps.photons > 1_000) & ~truth.hot)
    assert bright.tau.count() > 300
    assert 0.55 < coverage(bright, truth.tau) < 0.85
    assert abs(bright.tau - truth.tau).median() < 0.15


@pytest.mark.slow
def test_a_profile_and_its_data_give_the_same_model_for_one_seed(tmp_path):
    options = {"preset": "paper", "steps": 100, "curves": 8192, "progress": False}
    # The camera moves each gate to a multiple of 36 ps.
    first = train("sim-widefield", delays_ns=np.arange(20) * 0.7, out=tmp_path / "a.npz", seed=1, **options)
    assert first.metadata.axis.delay_ns[:3] == (0, 0.684, 1.404)
    data = noisy(
        np.array(first.metadata.axis.delay_ns), GateResponse(4.5, 6, 5.0), 2.0, 5_000, 1, shape=(2, 2)
    )
    assert train(data, out=tmp_path / "b.npz", seed=1, **options).digest == first.digest


@pytest.mark.slow
def test_an_analog_camera_with_its_own_gates_and_uneven_exposures(brief_training):
    delay_ns, tau_ns = np.geomspace(20, 7, 20), uniform(1, 4)
    gates = GateResponse(uniform(1.4, 1.6), 4, uniform(9, 9.4))
    exposure_s = xr.DataArray(np.linspace(2, 1, 20), dims="delay")
    random = np.random.default_rng(0)
    mean = (4_000 * expected_counts(delay_ns, period_ns=25.0, response=gates, tau_ns=tau_ns) + 3) * exposure_s
    counts = mean.copy(data=100 + 4 * random.poisson(mean) + random.normal(0, 10, mean.shape))
    data = flimctl.Decays(
        counts, period_ns=25.0, response=gates, noise=flimctl.Analog(100.0, 4.0, 10.0), exposure_s=exposure_s
    )
    ann, lsq = flimctl.analyze(data, "ann"), flimctl.analyze(data, "lsq")
    assert (ann.status != 0).mean() < 0.01
    assert rms(ann.tau - tau_ns) < 1.6 * rms(lsq.tau - tau_ns)
    assert 0.55 < coverage(ann, tau_ns) < 0.85


def test_a_missing_tcspc_model_is_trained_once_and_serves_the_next_image(brief_training, cache):
    def image(irf, tau_ns):
        curve = 5_000 * scenes.exact_curve(scenes.T256, irf, tau_ns) + 0.5
        counts = np.random.default_rng(0).poisson(curve, (1000, 256))
        return replace(scenes.row_of(counts, scenes.T256, irf), response=None)

    for irf, tau_ns in [(scenes.IRF, 2.0), (flimctl.GaussianResponse(1.06, 0.11), 0.7)]:
        maps = flimctl.analyze(image(irf, tau_ns), "ann")
        assert (maps.status != 0).mean() < 0.02
        assert maps.tau.mean() == pytest.approx(tau_ns, rel=0.03)
        assert len(list(cache.glob("*.npz"))) == 1
    with pytest.raises(InputError, match="No model is trained"):
        Ann().for_live_runs().analyze(image(flimctl.GaussianResponse(3.0, 0.1), 2.0))


def test_a_measured_file_beside_lsq(measured, brief_training):
    data = flimctl.read(
        measured / "flimflam/2018-06-12_01-3_100nMvf21cl_c1.sdt",
        response=measured / "flimflam/2018-06-12_IRF01_laser4.sdt",
    )
    ann, lsq = (flimctl.analyze(data, name, binning=2, min_photons=500) for name in ("ann", "lsq"))
    assert ann.tau.count() > 0.7 * lsq.tau.count() > 50
    assert abs(ann.tau / lsq.tau - 1).median() < 0.05


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sim-widefield --gates 30", "both --gates"),
        ("sim-widefield --gates 4 --step-ns 1", "8 to 1024 delays"),
        ("sim-widefield --gates 100 --step-ns 1", "period"),
        ("sim-widefield --gates 30 --step-ns nan", "finite"),
        ("sim-widefield --gates 300 --step-ns 0.072 --preset paper", "up to 256 gates"),
        ("sim-widefield --set tau_ns=5,1", "lowest, highest"),
        ("sim-widefield --set sead=1", "Did you mean 'seed'"),
        ("sim-widefield --set curves=1000000000", "curves"),
        ("sim-widefield --out model.h5", "ends in .npz"),
        ("sim-widefield --irf irf.sdt", "--irf goes with"),
        ("sim-confocal", "no gated camera"),
        ("absent.sdt", "absent.sdt"),
    ],
)
def test_a_wrong_command_is_refused_before_training(capsys, cache, arguments, message):
    assert main(["train", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
    assert not cache.exists()


def test_delays_go_only_with_a_profile():
    with pytest.raises(InputError, match="its own delays"):
        train(noisy(G30, GATE, 2.0, 1_200, 1, shape=(2, 2)), delays_ns=G200)
