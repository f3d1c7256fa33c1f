"""SciPy's functions, filed by name so that SciPy need not be imported."""

from functools import partial

from srcad.backends.native.loops.indices import Atom, constant
from srcad.backends.native.lowering.context import Site
from srcad.backends.native.lowering.elementwise import arithmetic, direct

arithmetic("scipy.special.erf", kinds="f")(partial(direct, "erf"))
arithmetic("scipy.special.erfc", kinds="f")(partial(direct, "erfc"))


@arithmetic("scipy.special.expit", kinds="f")
def _expit(site: Site, x: Atom) -> Atom:
    apply, one = site.build.apply, constant(1, site.dtype)
    return apply("divide", one, apply("add", one, apply("exp", apply("negative", x))))
