"""What to write in place of the names that users bring from JAX, Autograd and PyTorch."""

_COMPILED = (
    "Gradient functions are compiled already; for machine code, write "
    'srcad.grad(f, backend="native").'
)
_RULE = (
    "Leave the function as it is, and decorate `rule(g, out, *args)` with "
    "@srcad.register_gradient(f)."
)
_TANGENT_RULE = (
    "Leave the function as it is, and decorate `rule(tangents, out, *args)` with "
    "@srcad.register_jvp(f)."
)
_PLAIN_PYTHON = "Write ordinary Python: loops, branches and assignments are all differentiated."
_NUMPY = "Use NumPy and SciPy themselves: `import numpy as np`."
_STOP = "Write srcad.stop_gradient(x)."

ADVICE = {
    **dict.fromkeys(("jit", "compile"), _COMPILED),
    "jacfwd": 'Write srcad.jacobian(f, mode="forward").',
    "jacrev": 'Write srcad.jacobian(f, mode="reverse").',
    **dict.fromkeys(("custom_vjp", "custom_gradient", "defvjp", "primitive", "Function"), _RULE),
    **dict.fromkeys(("custom_jvp", "defjvp"), _TANGENT_RULE),
    **dict.fromkeys(("lax", "scan", "cond", "while_loop", "fori_loop"), _PLAIN_PYTHON),
    **dict.fromkeys(("numpy", "scipy", "Array", "Tensor", "tensor", "array"), _NUMPY),
    **dict.fromkeys(("no_grad", "detach"), _STOP),
    **dict.fromkeys(("tree_util", "tree_map", "tree_leaves"), "Use srcad.tree.map and leaves."),
    **dict.fromkeys(("flatten_util", "ravel_pytree", "flatten"), "Write srcad.tree.ravel(tree)."),
    **dict.fromkeys(("check_grads", "gradcheck"), "Write srcad.check_grad(f, *args)."),
    "backward": "Write srcad.grad(loss)(parameters), which returns the gradient.",
    "egrad": "Write srcad.elementwise_grad(f).",
    "grad_and_aux": "Write srcad.grad(f, has_aux=True).",
    "grad_and_value": "Write srcad.value_and_grad(f), which returns the value first.",
    "hessian_vector_product": "Write srcad.hvp(f)(x, v).",
    "linearize": "Write srcad.jvp(f, primals, tangents).",
    "make_jaxpr": "Write srcad.source(df, *args) to read a derivative.",
    "make_jvp": "Write srcad.jvp(f, primals, tangents).",
    "make_vjp": "Write srcad.vjp(f, *args), which returns (result, pullback).",
    "random": "Use np.random.default_rng(); draws inside a differentiated function happen once.",
    "remat": "Write srcad.checkpoint(f).",
}
