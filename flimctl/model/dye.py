"""A solution of one known lifetime."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field


class Dye(BaseModel):
    """A dye that fills the field evenly, at the stage position `at_um` (y, x) or put in by hand."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    tau_ns: Annotated[float, Field(ge=0.01, le=1000)]
    at_um: tuple[float, float] | None = None
