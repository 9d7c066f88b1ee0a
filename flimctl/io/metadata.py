"""The keywords of `flimctl.read` that apply to every source."""

from typing import Any, Literal

import xarray as xr
from pydantic import BaseModel, ConfigDict, InstanceOf, field_validator

from flimctl.errors import InputError
from flimctl.io.reader import Positive
from flimctl.model.calibration import Calibration
from flimctl.model.delay import Kind
from flimctl.model.noise import Analog, Binomial, Noise, Poisson

type Array = InstanceOf[xr.DataArray]


class Metadata(BaseModel):
    """Fields of `flimctl.Decays`, also as the plain values that a command line can give.

    Attributes
    ----------
    frames
        Stands for ``noise=Binomial(frames)``.
    offset, gain, read_noise
        Together they stand for ``noise=Analog(offset, gain, read_noise)``.
    exposure_s
        A list gives one exposure for each gate.
    channel
        Keep only the channel with this label.
    calibrated
        For a run: whether to apply its calibration, or the uid of the one to apply.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    period_ns: Positive | None = None
    kind: Kind | None = None
    noise: InstanceOf[Poisson] | InstanceOf[Binomial] | InstanceOf[Analog] | Literal["poisson"] | None = None
    frames: Positive | Array | None = None
    offset: float | Array | None = None
    gain: Positive | None = None
    read_noise: float | Array | None = None
    exposure_s: Positive | Array | None = None
    pulses: Positive | Array | None = None
    pixel_um: Positive | None = None
    calibration: InstanceOf[Calibration] | None = None
    source: str | None = None
    channel: int | str | None = None
    calibrated: bool | str = True

    @field_validator("exposure_s", mode="before")
    @classmethod
    def _along_delay(cls, value: Any) -> Any:
        listed = not isinstance(value, xr.DataArray | str) and hasattr(value, "__len__")
        return xr.DataArray(list(value), dims="delay").astype(float) if listed else value

    @field_validator("noise", mode="before")
    @classmethod
    def _named_noise(cls, value: Any) -> Any:
        if value is None or isinstance(value, Poisson | Binomial | Analog):
            return value
        if str(value).lower() != "poisson":
            raise ValueError("give 'poisson', or frames= for a SPAD, or offset=, gain= and read_noise=")
        return "poisson"

    def given(self) -> dict[str, Any]:
        """Return the fields of `flimctl.Decays` that the user set."""
        names = ("period_ns", "kind", "exposure_s", "pulses", "pixel_um", "calibration", "source")
        values = {name: getattr(self, name) for name in names} | {"noise": self._noise()}
        return {name: value for name, value in values.items() if value is not None}

    def _noise(self) -> Noise | None:
        models = [] if self.noise is None else [Poisson() if self.noise == "poisson" else self.noise]
        if self.frames is not None:
            models.append(Binomial(self.frames))
        if self.offset is not None and self.gain is not None and self.read_noise is not None:
            models.append(Analog(self.offset, self.gain, self.read_noise))
        elif any(value is not None for value in (self.offset, self.gain, self.read_noise)):
            raise InputError("An analog camera needs all of offset=, gain= and read_noise=.")
        if len(models) > 1:
            raise InputError("Give only one of noise=, frames=, and offset= with gain= and read_noise=.")
        return models[0] if models else None
