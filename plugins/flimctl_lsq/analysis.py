"""The settings of ``lsq``, and the fit that they ask for."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, PrivateAttr, model_validator

from flimctl.api import (
    Decays,
    PixelAnalysis,
    Setup,
    SharedLifetimes,
    Species,
    Status,
    Variables,
    as_maps,
    example_decays,
    fit_pixels,
    fit_shared,
    refine_response,
    response_from_dye,
)
from flimctl_lsq.layout import UNITS, arrange, fret
from flimctl_lsq.paper import below_sliding_threshold

type Lifetime = Annotated[float, Field(gt=0, le=1e6)]


def _as_list(value: object) -> object:
    return [value] if isinstance(value, int | float) else value


class Lsq(PixelAnalysis):
    """Fits one to three exponentials, convolved with the response, to each pixel."""

    components: int = Field(default=1, ge=1, le=3)
    """The number of lifetimes."""
    shared: bool = False
    """Fit lifetimes that all pixels of a channel share, leaving each pixel its fractions."""
    tau_ns: Annotated[
        tuple[Lifetime | tuple[Lifetime, Lifetime] | None, ...] | None, BeforeValidator(_as_list)
    ] = None
    """For each component: a fixed lifetime, its (lowest, highest), or None to leave it free."""
    donor_tau_ns: Lifetime | None = None
    """The donor's lifetime without acceptor: adds FRET maps, and fixes the second of two components."""
    scatter: bool = False
    """Add a component in the shape of the response."""
    tail: bool = False
    """Fit only the delays that the response does not reach, or those of window_ns."""
    weighting: Literal["likelihood", "none"] = "likelihood"
    """Maximum likelihood under the data's noise, or plain least squares."""
    preset: Literal["paper"] | None = None
    """The gated SPAD paper's recipe: plain least squares, and its threshold that slides across the sensor."""

    _lifetimes: SharedLifetimes | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.tau_ns is not None and len(self.tau_ns) != self.components:
            raise ValueError(
                f"tau_ns has {len(self.tau_ns)} items, but components is {self.components}. Give one each"
            )
        if any(isinstance(bounds, tuple) and bounds[0] > bounds[1] for bounds in self.tau_ns or ()):
            raise ValueError(f"tau_ns is {self.tau_ns}, but each range must be (lowest, highest)")
        if self.donor_tau_ns and (
            self.components > 2 or (self.components == 2 and self.tau_ns and self.tau_ns[1])
        ):
            raise ValueError("donor_tau_ns needs one component, or two with the second left to it in tau_ns")
        if self.scatter and self.tail:
            raise ValueError("a tail fit cannot see scatter. Use one of scatter and tail")
        if self.shared and self._least_squares:
            raise ValueError(
                "shared lifetimes are fitted by maximum likelihood. Leave weighting and preset out"
            )
        return self

    @property
    def _least_squares(self) -> bool:
        return self.preset == "paper" or self.weighting == "none"

    @property
    def _species(self) -> Species:
        given = list(self.tau_ns or [None] * self.components)
        if self.donor_tau_ns and self.components == 2:
            given = [given[0] or (self.donor_tau_ns / 200, self.donor_tau_ns), self.donor_tau_ns]
        return Species(
            tuple((item, item) if isinstance(item, float) else item for item in given), self.scatter
        )

    def setup(self, data: Decays) -> Setup:
        """Return the image as it is to be fitted."""
        setup = super().setup(data)
        if self.reference_tau_ns is not None:
            response = response_from_dye(self.dye_for(setup.data), self.reference_tau_ns)
            setup = replace(setup, data=replace(setup.data, response=response))
        if self.tail:
            setup = replace(setup, tail_only=True)
        elif self.components > 1 or setup.pixels == 1:
            setup = refine_response(setup, self._species, least_squares=self._least_squares)
        if self.preset == "paper":
            return setup.refusing(below_sliding_threshold(setup), Status.TOO_DIM)
        return setup

    def halo(self) -> int | None:
        """Allow blocks, unless a threshold slides across the whole sensor."""
        return None if self.preset == "paper" else 0

    def prepare(self, images: Iterable[Decays]) -> Self:
        """Fit the shared lifetimes, if there are any."""
        if not self.shared:
            return self
        prepared = self.model_copy()
        prepared._lifetimes = fit_shared(map(self.setup, images), self._species)
        return prepared

    def measure(self, setup: Setup) -> Variables:
        """Return the fitted maps."""
        species = self._species
        shared = (self._lifetimes or fit_shared([setup], species)) if self.shared else None
        if shared:
            # Without shared lifetimes, any will do to count the photons.
            species = replace(
                species, bounds_ns=tuple((tau, tau) for tau in np.nan_to_num(shared.tau_ns, nan=1))
            )
        fit = fit_pixels(setup, species, least_squares=self._least_squares)
        if shared:
            fit.maps["tau_sd"][: species.count] += shared.tau_sd_ns[:, None]
            if np.isnan(shared.tau_ns).any():
                fit.reject(Status.UNDETERMINED)
        maps = arrange(fit, species)
        if self.donor_tau_ns:
            maps |= fret(maps, self.donor_tau_ns)
        return as_maps(setup, maps, fit.status, UNITS) | setup.record()

    def methods(self) -> str:
        """Return the fit in words."""
        from flimctl_lsq.wording import sentences

        return " ".join(sentences(self, least_squares=self._least_squares))

    def warm_up(self) -> None:
        """Load the kernels for known and for unknown gates."""
        for data in example_decays():
            Lsq(components=self.components, scatter=self.scatter, preset=self.preset).analyze(data)
