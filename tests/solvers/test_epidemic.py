"""The example, run as a script."""

import re
import runpy
from pathlib import Path

import numpy as np

from tests.solvers.checks import differences

EXAMPLE = Path(__file__).parents[2] / "examples" / "epidemic.py"


def test_the_fit_and_its_standard_errors(tmp_path, capsys):
    example = runpy.run_path(str(EXAMPLE))
    example["main"](["--days", "35", "--output", str(tmp_path)])
    numbers = re.findall(r" (\d+\.\d{4})", capsys.readouterr().out)
    true, fitted, errors = np.array(numbers, float).reshape(3, 3).T
    assert np.all(np.abs(fitted - true) < 3 * errors)
    # For Poisson counts, the Hessian is close to the information that first derivatives give.
    days, logs = np.arange(35.0), np.log(fitted)
    slopes = differences(lambda logs: example["infected"](logs, days), logs, 1e-3)
    information = slopes.T / example["infected"](logs, days) @ slopes
    np.testing.assert_allclose(errors, fitted * np.diag(np.linalg.inv(information)) ** 0.5, 0.05)
    assert (tmp_path / "epidemic.png").read_bytes().startswith(b"\x89PNG")
