"""Choosing channels, and matching those of a measured response to the data's."""

from typing import Any

import xarray as xr

from flimctl.errors import InputError
from flimctl.model.decays import Decays
from flimctl.model.delay import Kind
from flimctl.model.photons import Photons
from flimctl.model.response import MeasuredResponse


def _labels(data: Decays | Photons | xr.DataArray) -> list[Any]:
    """Return the label of each channel. A single channel may have none."""
    if isinstance(data, Photons) and "channel" in data.coords:
        return list(data.coords["channel"].tolist())
    array = data.counts if isinstance(data, Decays) else data.events if isinstance(data, Photons) else data
    return list(array["channel"].values.ravel().tolist()) if "channel" in {*array.coords, *array.dims} else []


def one_channel(data: Decays | Photons, label: int | str) -> Decays | Photons:
    """Return the channel with this label."""
    labels = _labels(data) or [0]
    names = [str(known) for known in labels]
    if str(label) not in names:
        raise InputError(f"{data.source} has no channel {label!r}. Choose from: {', '.join(names)}.")
    if len(labels) == 1:
        return data
    index = names.index(str(label))
    return data.isel(channel=index)


def response_for(data: Decays | Photons, counts: xr.DataArray, source: str) -> MeasuredResponse:
    """Return recorded counts as the response of `data`."""
    return MeasuredResponse(response_counts(counts, _labels(data), data.kind, source))


def response_counts(counts: xr.DataArray, wanted: list[Any], kind: Kind | None, source: str) -> xr.DataArray:
    """Return the response of the `wanted` channels. A camera keeps one for each pixel."""
    recorded = _labels(counts)
    if len(recorded) > 1:
        if not wanted or not set(wanted) <= set(recorded):
            raise InputError(
                f"The response {source} has the channels {recorded}, but the data has {wanted or 'one'}. "
                "Give one with a single channel, such as response=flimctl.read(response_file, channel=0)."
            )
        indices = [recorded.index(label) for label in wanted]
        counts = counts.isel(channel=indices if len(wanted) > 1 else indices[0])
    kept = {"channel", "delay"} | ({"y", "x"} if kind == "gated" else set())
    if summed := [dim for dim in counts.dims if dim not in kept]:
        counts = counts.sum(summed, dtype="f8" if counts.dtype.kind == "f" else "i8", skipna=False)
    return counts.compute().reset_coords(drop=True).drop_attrs()
