"""The solvers of `scipy.integrate`."""

from scipy import integrate

from srcad.rules.solvers.entries import declare_solvers

declare_solvers(integrate, "solve_ivp", "ivp", "solve_ivp")
declare_solvers(integrate, "solve_bvp", "bvp", "solve_bvp")
declare_solvers(integrate, "odeint", "ivp", "odeint", "run_odeint")
declare_solvers(integrate, "quad quad_vec", "quadrature", "quad", "run")
