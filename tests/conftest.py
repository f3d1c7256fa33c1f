"""Keeps the tests out of the user's cache folder, and their arithmetic on one thread."""

import gc
import os

import pytest

# The libraries read these when they are imported, here and in the processes that tests start.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
# A fault in the compiler must fail a test, not send the call to the general form.
os.environ["SRCAD_STRICT"] = "1"
# With every test and library loaded, a full collection is slow, so collections are made rare.
gc.set_threshold(50_000, 20, 20)


@pytest.fixture(scope="session", autouse=True)
def temporary_disk_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SRCAD_CACHE_DIR", str(tmp_path_factory.mktemp("srcad-cache")))
        patch.delenv("SRCAD_CACHE", raising=False)
        yield
