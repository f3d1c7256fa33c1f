import numpy as np
from scipy import special

from tests.rules.sampling import also_complex, at, between, each, normal, positive, sample


def named(names):
    return [getattr(special, name) for name in names.split() if hasattr(special, name)]


ORDERS = np.array([[0], [2]])

SAMPLES = [
    *also_complex(each(named("erf erfc erfi erfcx wofz dawsn ndtr log_ndtr expm1"), normal(3))),
    *also_complex(each(named("gamma loggamma rgamma log1p exp1 expi lambertw"), positive(3))),
    *also_complex(each(named("airy fresnel sici"), positive(3))),
    *each(named("expit log_expit softplus exprel j0 j1 i0 i1 i0e i1e"), normal(3)),
    *each(named("gammaln digamma entr cbrt y0 y1 k0 k1 k0e k1e"), positive(3)),
    *each(named("gamma gammaln digamma"), at([-0.4, -2.5])),
    *each(named("logit erfinv erfcinv ndtri ellipk ellipe"), between(0.1, 0.9, 3)),
    *each(named("rgamma exprel j1 i1 ellipk ellipe"), at([0.0, -2.0])),
    *each(named("erfcx wofz dawsn log_ndtr"), at([60.0, 1e4])),
    sample(special.log_ndtr, at([-40.0, -1e3])),
    sample(special.ndtri_exp, between(-9, -0.5, 3)),
    *each(
        named("beta betaln poch binom xlogy xlog1py rel_entr kl_div"), positive(2, 1), positive(3)
    ),
    *each(named("huber pseudo_huber owens_t boxcox boxcox1p"), positive(2, 1), normal(3)),
    *each(named("boxcox boxcox1p"), positive(2), at(0.0)),
    sample(special.binom, at(2.0), at([3.0, -1.0])),
    sample(special.xlogy, 0.0, at([0.0, 1.0])),
    *each(named("jv yv iv kv ive kve hankel1 hankel2 struve"), between(-2, 3, 2, 1), positive(3)),
    *also_complex(each(named("jv yv iv kv kve hankel1 hankel2"), ORDERS + 0.5, positive(3))),
    *each(named("ive yn kn polygamma spherical_jn spherical_yn"), ORDERS, positive(3)),
    *each(named("spherical_in spherical_kn expn struve"), ORDERS, positive(3)),
    *each(named("zeta hyp0f1 pdtr pdtrc"), 2.5, positive(3)),
    *each(named("gammainc gammaincc chdtr chdtrc powm1"), positive(2, 1), between(0.2, 5, 3)),
    *each(named("gammaincinv gammainccinv stdtrit chdtri"), positive(3), between(0.2, 0.8, 3)),
    sample(special.stdtr, positive(2, 1), at([-2.0, 0.0, 0.7])),
    *each(
        named("betainc betaincc betaincinv betainccinv"),
        positive(3),
        positive(),
        at([0.2, 0.5, 0.9]),
    ),
    *each(named("hyp1f1 hyperu"), 2.5, 1.5, between(0.3, 0.9, 3)),
    *each(named("exp2 exp10 cosm1 sindg cosdg tandg cotdg"), positive(3)),
    *each(named("shichi spence wrightomega ellipkm1"), positive(3)),
    *each(named("inv_boxcox inv_boxcox1p"), positive(2, 1), at([0.0, 0.7])),
    *each(named("elliprf elliprd voigt_profile"), positive(2), positive(), positive(2)),
    sample(special.voigt_profile, normal(2), 0.0, positive()),
    *each(named("ellipkinc ellipeinc"), at([-0.6, 1.1, 4.0]), between(0.2, 0.8, 2, 1)),
    *each(named("ellipkinc ellipeinc"), at(0.4), at(1.7)),
    *each(named("eval_legendre eval_chebyt eval_chebyu eval_laguerre"), ORDERS * 2, normal(3)),
    *[
        one.float64_only()
        for one in each(named("eval_hermite eval_hermitenorm"), ORDERS * 2, normal(3))
    ],
    *each(named("eval_gegenbauer eval_genlaguerre"), ORDERS * 2, 0.7, normal(3)),
    *each(named("eval_legendre eval_chebyt eval_chebyu"), np.arange(-4, 0), normal(4)),
    *each(named("eval_legendre eval_chebyu"), np.array([-2.5, -1.0, -0.4]), between(0, 0.9, 3)),
    sample(special.eval_jacobi, ORDERS * 2, 0.7, 1.2, normal(3)),
    sample(special.hyp2f1, 0.5, 1.5, 2.5, between(-0.5, 0.5, 3)),
    sample(special.multigammaln, between(2, 3, 2), 3).float64_only(),
    *each(named("logsumexp softmax log_softmax"), normal(2, 3), axis=1),
    *each(named("logsumexp softmax log_softmax"), [normal(), normal()]),
    sample(special.logsumexp, normal(2, 3, 2), (0, 2), keepdims=True).also_complex(),
    sample(special.logsumexp, normal(3), 1, positive(2, 3)),
    sample(special.logsumexp, normal(2, 3), axis=0, b=normal(3), return_sign=True),
    sample(special.logsumexp, at([[-np.inf, 1.0], [800.0, 799.0]]), axis=1),
    sample(special.logsumexp, normal()),
]
