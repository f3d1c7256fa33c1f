"""The solvers of `scipy.integrate`."""

from scipy import integrate

from srcad.rules.solvers.entries import declare_solvers

declare_solvers(integrate, "solve_ivp", "ivp", "solve_ivp")
declare_solvers(integrate, "solve_bvp", "bvp", "solve_bvp")
declare_solvers(integrate, "odeint", "ivp", "odeint", "run_odeint")
for _name in ("quad", "quad_vec"):
    declare_solvers(integrate, _name, "quadrature", _name, "run")
