import numpy as np

from tests.rules.sampling import normal, sample

WIDTHS = ((1, 0), (2, 7))

SAMPLES = [
    sample(np.pad, normal(2, 3), 1).also_complex(),
    sample(np.pad, normal(2, 3), (1, 2), constant_values=((normal(), 1), (2, normal()))),
    *[sample(np.pad, normal(2, 3), WIDTHS, mode) for mode in ("edge", "wrap", "reflect", "mean")],
    sample(np.pad, normal(3), 7, "symmetric"),
    sample(np.pad, normal(3), 7, "symmetric", reflect_type="odd"),
    sample(np.pad, normal(2, 3), WIDTHS, "reflect", reflect_type="odd"),
    sample(np.pad, normal(2, 3), WIDTHS, "linear_ramp", end_values=(normal(), 1)),
    sample(np.pad, normal(2, 3), 1, "maximum", stat_length=2),
]
