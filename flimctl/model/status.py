"""Why a pixel has no answer, or one that needs care."""

from enum import IntEnum

import numpy as np


class Status(IntEnum):
    """The values of a result's ``status`` map. Only `EXTRAPOLATED` pixels keep their numbers."""

    GOOD = 0
    MASKED = 1
    """Outside the mask, or a bad pixel of the calibration."""
    TOO_DIM = 2
    SATURATED = 3
    """Too many gates counted a photon in every frame, or the decay's top is clipped."""
    INVALID = 4
    """Counts that the noise model cannot produce (NaN, negative), or a NaN in a response map."""
    NOT_CONVERGED = 5
    AT_LIMIT = 6
    """The best lifetime or gate lies at the edge of the allowed range."""
    NO_DECAY = 7
    """Nothing rises above the background, so there is no lifetime to measure."""
    UNDETERMINED = 8
    """The data cannot pin the fit down: a lifetime or a component is lost in its uncertainty."""
    EXTRAPOLATED = 9
    """Much of the decay lies outside the recorded window."""
    OUT_OF_RANGE = 10
    """The lifetime, gate, background or counts lie outside those that the network was trained on."""
    MISFIT = 11
    """No curve that the network was trained on explains the decay."""


def status_attrs() -> dict[str, object]:
    """Return the attributes of a ``status`` variable, in the CF convention for flags."""
    return {
        "units": "1",
        "flag_values": np.arange(len(Status)).tolist(),
        "flag_meanings": " ".join(status.name.lower() for status in Status),
    }
