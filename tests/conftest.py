import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

# Beside another test, the spare threads of BLAS only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# The libraries hold millions of objects, which the default would walk again and again.
gc.set_threshold(100_000)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def measured():
    """The folder of measured files, which are not part of the project."""
    if not (folder := os.environ.get("FLIMCTL_TEST_DATA")):
        pytest.skip("FLIMCTL_TEST_DATA does not name a folder of measured files")
    if not Path(folder).is_dir():
        pytest.fail(f"FLIMCTL_TEST_DATA is {folder}, which is not a folder")
    return Path(folder)
