"""The topology optimisation in `examples/`, at a small size."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from tests.libraries.sparse_checks import check_along

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "beam.py"))


def test_the_gradient_at_the_uniform_design():
    """There, the terms of many entries of the stiffness matrix cancel exactly."""
    check_along(EXAMPLE["Beam"](6, 3, 1.5).compliance, np.full(18, 0.5))


def test_the_beam_gets_stiffer(tmp_path, capsys):
    EXAMPLE["main"](["--height", "10", "--iterations", "20", "--output", str(tmp_path)])
    uniform, optimised, share = map(float, re.findall(r": (\S+)", capsys.readouterr().out))
    assert optimised < uniform / 3
    assert share == pytest.approx(0.4, abs=1e-3)
    assert (tmp_path / "beam.png").read_bytes().startswith(b"\x89PNG")
