import numpy as np

from srcad.markers import stop_gradient
from srcad.rules.python.library_values import with_value
from tests.rules.sampling import normal, sample


def sine_by_another_route(x):
    return with_value(np.sin(x), stop_gradient(np.cos(x - np.pi / 2)))


SAMPLES = [sample(with_value, normal(3)).through(sine_by_another_route).also_complex()]
