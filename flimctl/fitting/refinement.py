"""Fitting what is unknown of a TCSPC response together with the lifetimes of the summed decay."""

import math
from dataclasses import replace

import numpy as np

from flimctl.fitting.estimation import adjusted
from flimctl.fitting.fit import fit_pixels, one_curve
from flimctl.fitting.projection import photons_by_delay
from flimctl.fitting.setup import Setup
from flimctl.fitting.species import Species
from flimctl.model.response import Response

_FAILED = 1e30


def refine_response(setup: Setup, species: Species, *, least_squares: bool = False) -> Setup:
    """Return the setup with the response under which `species` fit its summed decay best.

    The first estimate allows any mix of lifetimes. This one suits a model that describes the sum too.
    """
    if setup.data.kind == "gated" or not setup.unknown or setup.model.has_pixel_tables:
        return setup
    from scipy.special import kl_div

    # As many pixels as it took to show the decay's shape.
    sample = setup.sample
    pixels = math.prod(sample.pixel_sizes.values())
    stride = max(1, math.isqrt(pixels // max(int(setup.pool.pixels.sum()), 1)))
    some = setup.with_data(sample.isel(dict.fromkeys(sample.pixel_sizes, slice(None, None, stride))))
    used_ns = setup.data.delay_ns[setup.used]
    single = replace(setup.with_data(some.sound_data().sum()), window_ns=(used_ns[0], used_ns[-1]))
    counts = photons_by_delay(single)
    start = species.guess(replace(single, settled=setup.response))

    def misfit(response: Response) -> float:
        trial = replace(single, settled=response)
        fit = fit_pixels(trial, replace(species, start=start), least_squares=least_squares)
        if fit.status.any():
            return _FAILED
        maps = fit.maps
        model = one_curve(trial, maps["tau"][:, 0], maps["amplitude"][:, 0], float(maps["background"][0]))[
            single.used
        ]
        return float(
            np.sum(
                (counts - model) ** 2 if least_squares else kl_div(counts.clip(min=0), model.clip(min=1e-9))
            )
        )

    if misfit(setup.response) == _FAILED:
        return setup
    step_ns = 0.01 * float(np.ptp(setup.response_span_ns))
    response = adjusted(setup.response, setup.unknown, misfit, step_ns)
    return replace(setup, settled=response, known_pool=setup.pool)
