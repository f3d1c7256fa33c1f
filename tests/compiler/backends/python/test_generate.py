"""The text of the generated code, and that it means what the IR means."""

import ast
import math
import operator
import sys
import textwrap
import traceback
import tracemalloc

import numpy as np
import pytest

from srcad import runtime as rt
from srcad.compiler.backends.python import generate
from srcad.compiler.ir.interpreter import interpret
from srcad.compiler.ir.nodes import UNDEFINED, Block, If, Loop, Origin, Value
from srcad.errors import NotStatic
from srcad.kinds import BOOL, FLOAT, INT, Array, Opaque, Stack
from srcad.recursion import deep_recursion
from tests.compiler.backends.python.building import MATRIX, VECTOR, Builder


def check(function, expected, *args):
    """Pins the function's body, and compares it with the interpreter on `args`."""
    module = generate(function)
    body = module.text[module.text.index("def ") :].split("\n", 1)[1]
    assert textwrap.dedent(body).strip() == textwrap.dedent(expected).strip()
    copies = [np.copy(each) if isinstance(each, np.ndarray) else each for each in args]
    np.testing.assert_equal((module.load()(*args), args), (interpret(function, *copies), copies))


def derivative(value):
    return Value(value.kind, role="d", of=value)


def test_a_whole_module():
    x, w = Value(MATRIX, "x"), Value(MATRIX, "w")
    b = Builder(x, w)
    b.origin = Origin("/home/model.py", 7, "h = np.tanh(x @ w)")
    h = b.call(np.tanh, b.call(operator.matmul, x, w, to=MATRIX), to=Value(MATRIX, "h"))
    b.derived = True
    b.origin = Origin("/home/model.py", 8, "return np.sum(h**2)")
    d_h = b.call(operator.mul, 2, h, to=derivative(h))
    b.origin = Origin("/home/model.py", 7, "h = np.tanh(x @ w)")
    slope = b.call(operator.sub, 1, b.call(operator.pow, h, 2, to=MATRIX), to=MATRIX)
    d_z = b.call(rt.chain, d_h, slope, to=MATRIX)
    d_w = b.call(operator.matmul, b.call(np.ndarray.T, x, to=MATRIX), d_z, to=derivative(w))
    module = generate(b.finish(d_w, "loss_grad", "The gradient of loss."))
    assert module.text == textwrap.dedent('''\
        import numpy as np

        from srcad.runtime import chain


        def loss_grad(x, w):
            """The gradient of loss."""
            h = np.tanh(x @ w)

            # model.py:8  return np.sum(h**2)
            d_h = 2 * h
            # model.py:7  h = np.tanh(x @ w)
            d_w = x.T @ chain(d_h, 1 - h ** 2)
            return d_w
    ''')
    assert [module.origins[line].line for line in (8, 11, 13)] == [7, 8, 7]
    slope = 2 * np.tanh(0.5) / np.cosh(0.5) ** 2
    np.testing.assert_allclose(module.load()(np.eye(1), np.eye(1) / 2), [[slope]])


def test_carried_variables_are_updated_in_place_and_swapped_at_once():
    x, n = Value(VECTOR, "x"), Value(INT, "n")
    b = Builder(x, n)
    p, q, s, u = Value(FLOAT, "p"), Value(FLOAT, "q"), Value(FLOAT, "s"), Value(VECTOR, "x")
    with b.block(p, q, s, u) as body:
        total = b.call(operator.add, s, p, to=Value(FLOAT, "s"))
        body.yields = [q, p, total, b.call(operator.add, u, q, to=Value(VECTOR, "x"))]
    results = [Value(param.kind, param.name) for param in body.params]
    b.add(Loop((0, n, 1), Value(INT, "i"), [1.0, 2.0, 0.0, x], body, results, reverse=True))
    expected = """
        p = 1.0
        q = 2.0
        s = 0.0
        for _ in reversed(range(n)):
            s += p
            x = x + q
            p, q = q, p
        return s, x
    """
    check(b.finish(tuple(results[2:])), expected, np.ones(2), 3)


def halving(first_test, bounds=None):
    x = Value(FLOAT, "x")
    b = Builder(x)
    first = b.call(first_test, x, 1, to=BOOL) if first_test else True
    y = Value(FLOAT, "x")
    with b.block(y, Value(BOOL)) as body:
        half = b.call(operator.truediv, y, 2, to=Value(FLOAT, "x"))
        body.yields = [half, b.call(operator.gt, half, 1, to=BOOL)]
    result, _ = b.add(Loop(bounds, None, [x, first], body, [Value(FLOAT, "x"), Value(BOOL)], 1))
    return b.finish(result)


@pytest.mark.parametrize("x", [0.5, 1.0, 9.0])
def test_loop_conditions(x):
    check(halving(operator.gt), "while x > 1:\n    x /= 2\nreturn x", x)
    flagged = "condition = x >= 1\nwhile condition:\n    x /= 2\n    condition = x > 1\nreturn x"
    check(halving(operator.ge), flagged, x)
    leaves = "    x /= 2\n    if not x > 1:\n        break\nreturn x"
    check(halving(None), f"while True:\n{leaves}", x)
    check(halving(None, (0, 2, 1)), f"for _ in range(2):\n{leaves}", x)


def test_unused_results_go_unless_they_can_raise():
    x = Value(FLOAT, "x")
    b = Builder(x)
    b.call(math.log, x, to=FLOAT)
    b.call(np.array, x, to=Array(np.dtype(float), 0))
    check(b.finish(x), "math.log(x)  # can raise\nreturn x", 2.0)


def test_default_arguments_of_eye_are_left_out():
    n = Value(INT, "n")
    for shape, text in ((n, n, 0), "n"), ((n, 2, 0), "n, 2"), ((n, n, 1), "n, n, 1"):
        b = Builder(n)
        eye = b.call(np.eye, *shape, np.dtype(float), to=MATRIX)
        check(b.finish(eye), f"return np.eye({text})", 3)


def test_a_sum_that_ends_in_a_subtraction_is_a_total():
    x, y = Value(FLOAT, "x"), Value(FLOAT, "y")
    b = Builder(x, y)
    total = b.call(operator.sub, b.call(operator.add, x, y, to=FLOAT), 1.0, to=FLOAT)
    square = b.call(operator.mul, total, total, to=FLOAT)
    check(b.finish(square), "total = x + y - 1.0\nreturn total * total", 1.0, 2.0)


def test_a_comment_stands_over_just_the_statements_of_its_line():
    x, t = Value(FLOAT, "x"), Value(FLOAT, "t")
    b = Builder(x, t)
    y = x
    for line, name in enumerate("abc", 1):
        b.origin, b.derived = Origin("f.py", line, f"{name} = ..."), False
        y = b.call(operator.mul, y, 2.0, to=Value(FLOAT, name))
        b.derived = True
        if name != "b":
            t = b.call(operator.mul, t, y, to=Value(FLOAT, role="t", of=y))
    expected = """
        # f.py:1  a = ...
        a = x * 2.0
        t_a = t * a

        b = a * 2.0
        # f.py:3  c = ...
        c = b * 2.0
        t_c = t_a * c
        return t_c
    """
    check(b.finish(t), expected, 1.0, 2.0)


def test_a_read_stays_before_a_write():
    a = Value(VECTOR, "a")
    b = Builder(a)
    first = b.call(operator.getitem, a, 0, to=FLOAT)
    b.call(operator.setitem, a, 0, b.call(operator.getitem, a, 1, to=FLOAT))
    b.call(rt.add_to, a, slice(1, None), first)
    b.call(rt.subtract_from, a, ..., 1.0)
    b.call(rt.scatter_add, a, [0, 0], 1.0)
    expected = """
        a0 = a[0]
        a[0] = a[1]
        a[1:] += a0
        a -= 1.0
        np.add.at(a, [0, 0], 1.0)
        return a.copy()
    """
    check(b.finish(b.call(rt.snapshot, a, to=VECTOR)), expected, np.array([3.0, 5.0]))


def test_shapes_methods_and_unpacking():
    a = Value(MATRIX, "a")
    b = Builder(a)
    shape = tuple(b.call(rt.dim, a, axis, to=INT) for axis in range(2))
    zeros = b.call(np.zeros, shape, a.kind.dtype, to=Value(MATRIX, "z"))
    pair = b.call(np.linalg.slogdet, a, to=[Value(FLOAT, "sign"), Value(FLOAT, "size")])
    sums = b.call(np.ndarray.sum, a, axis=0, dtype=np.dtype("float32"), to=VECTOR)
    expected = """
        z = np.zeros(a.shape)
        sign, size = np.linalg.slogdet(a)
        return z, sign, size, a.sum(axis=0, dtype=np.float32), a.shape[1]
    """
    check(b.finish((zeros, *pair, sums, b.call(rt.dim, a, 1, to=INT))), expected, 2 * np.eye(2))


@pytest.mark.parametrize("x", [-1.0, 0.5, 2.0])
def test_short_branches_become_expressions(x):
    value = Value(FLOAT, "x")
    b = Builder(value)
    positive = b.call(operator.gt, value, 0, to=BOOL)
    with b.block() as then:
        then.yields = [b.call(operator.lt, value, 1, to=BOOL)]
    (inside,) = b.add(If(positive, then, Block(yields=[positive]), [Value(BOOL)]))
    with b.block() as then:
        then.yields = [b.call(math.sqrt, value, to=FLOAT)]
    (y,) = b.add(If(inside, then, Block(yields=[0.0]), [Value(FLOAT, "y")]))
    check(b.finish(y), "y = math.sqrt(x) if x > 0 and x < 1 else 0.0\nreturn y", x)


def chain_of_branches(length, test_name=None):
    x = Value(INT, "x")
    b = Builder(x)

    def branch(k):
        test = b.call(operator.eq, x, k, to=Value(BOOL, test_name))
        with b.block() as then:
            then.yields = [b.call(operator.mul, x, k, to=Value(INT, "y"))]
        with b.block() as orelse:
            orelse.yields = [branch(k + 1) if k < length else -1]
        return b.add(If(test, then, orelse, [Value(INT, "y")]))[0]

    return b.finish(branch(1))


def test_elif():
    expected = "if x == 1:\n    y = x * 1\nelif x == 2:\n    y = x * 2\nelse:\n    y = -1\nreturn y"
    check(chain_of_branches(2), expected, 2)


@pytest.mark.parametrize("test_name", [None, "is_match"])
def test_two_hundred_branches(test_name):
    with deep_recursion():
        function = generate(chain_of_branches(200, test_name)).load()
    assert [function(x) for x in (1, 45, 150, 200, 201)] == [1, 45**2, 150**2, 200**2, -1]


def test_a_long_sum_is_split_into_lines():
    x = Value(FLOAT, "x")
    b, total = Builder(x), x
    for _ in range(2000):
        total = b.call(operator.add, total, x, to=FLOAT)
    module = generate(b.finish(total))
    assert module.load()(1.0) == 2001
    assert max(map(len, module.text.splitlines())) <= 100
    assert module.load().__code__.co_varnames == ("x", "total")


def test_loops_nested_beyond_what_python_compiles():
    block = Block()
    for _ in range(21):
        block = Block([Loop((0, 1, 1), None, [], block, [])])
    b = Builder()
    b.add(block.body[0])
    with pytest.raises(NotStatic, match="nest"):
        generate(b.finish(None))


@pytest.mark.parametrize("is_saved", [False, True])
def test_an_undefined_variable_is_bound_only_if_it_is_passed_on(is_saved):
    c = Value(BOOL, "c")
    b = Builder(c)
    (y,) = b.add(If(c, Block(yields=[1.0]), Block(yields=[UNDEFINED]), [Value(FLOAT, "y")]))
    if is_saved:
        b.call(rt.push, b.call(rt.new_stack, to=Value(Stack(FLOAT), "tape")), y)
    with b.block() as then:
        b.call(math.sqrt, y)
    b.add(If(c, then, Block(), []))
    module = generate(b.finish(0))
    assert ("y = None" in module.text) == is_saved
    assert module.load()(False) == 0


def test_errstate_covers_its_own_statements_only():
    x = Value(VECTOR, "x")
    b = Builder(x)
    b.origin = Origin("f.py", 2, "", (("divide", "ignore"),))
    y = b.call(np.log, x, to=Value(VECTOR, "y"))
    ratio = b.call(operator.truediv, y, x, to=VECTOR)
    b.origin = Origin("f.py", 3, "")
    expected = """
        with np.errstate(divide="ignore"):
            y = np.log(x)
            y_over_x = y / x
        return -y_over_x
    """
    with np.errstate(all="raise"):
        check(b.finish(b.call(operator.neg, ratio, to=VECTOR)), expected, np.zeros(1))


def test_names_that_python_or_the_module_needs():
    names = ["np", "len", "math", "p['w']", "p_w", "class", "1", "\ufb01", "fi", "__debug__"]
    params = [Value(VECTOR, name) for name in names]
    b = Builder(*params)
    local = b.call(np.sum, params, to=Value(FLOAT, "abs"))
    root = b.call(math.sqrt, b.call(abs, local, to=FLOAT), to=FLOAT)
    function = generate(b.finish((root, b.call(rt.dim, params[0], 0, to=INT), params), "np")).load()
    args = [np.full(1, 2.0**k) for k in range(len(names))]
    assert function(*args) == (math.sqrt(1023), 1, args)
    assert function.__code__.co_varnames[:5] == ("np", "len", "math", "p_w_2", "p_w")


@pytest.mark.parametrize(
    "text", ['"""', 'ends in "', "back\\", "a\nraise x", "a\rraise x", "\0\x0c\u2028\udc80", "'\"é"]
)
def test_users_text_stays_text(text):
    x = Value(FLOAT, text)
    b = Builder(x)
    b.origin, b.derived = Origin(f"{text}.py", 1, text), True
    y = b.call(operator.neg, x, to=Value(FLOAT, "y"))
    module = generate(b.finish((y, {text: text}), text, text))
    assert module.load()(1.0) == (-1.0, {text: text})
    lines = [line.strip(" ") for line in module.load().__doc__.strip().split("\n")]
    assert lines == text.encode(errors="backslashreplace").decode().split("\n")
    assert [type(node) for node in ast.parse(module.text).body[0].body[1:]] == [
        ast.Assign,
        ast.Return,
    ]


CONSTANTS = [
    *(-0.0, math.inf, -math.inf, math.nan, math.pi, 1e-320, -3, 2j, -2j, complex(math.nan, -0.0)),
    *(np.float32(0.1), np.float16(-0.0), np.float64("nan"), np.uint64(2**64 - 1), np.True_),
    *(np.complex64(0.1 + 1j), np.dtype("float32"), np.float32, range(1, 9, 2), slice(1, None)),
    *(b"\xff", ..., (), (1,), [], {1: None}, np.add.reduce, np.random.normal, np.linalg.solve),
]


@pytest.mark.parametrize("constant", CONSTANTS, ids=range(len(CONSTANTS)))
def test_literals_keep_their_type_and_value(constant):
    module = generate(Builder().finish(constant))
    result = module.load()()
    assert (type(result), repr(result), module.constants) == (type(constant), repr(constant), {})


def test_objects_without_a_literal_become_constants():
    objects = [np.arange(3.0), np.arange(3.0), np.longdouble(1) / 3, 10**5000, derivative, print]
    module = generate(Builder().finish(objects))
    assert all(a is b for a, b in zip(module.load()(), objects, strict=True))
    assert len(module.constants) == len(objects) - 1


def test_constants_in_operators():
    x, n = Value(VECTOR, "x"), Value(INT, "n")
    b = Builder(x, n)
    results = [
        b.call(operator.pow, -1, n, to=INT),
        b.call(operator.mul, np.float64(0.5), x, to=VECTOR),
        b.call(operator.mul, np.float32(0.5), n, to=FLOAT),
    ]
    check(b.finish(tuple(results)), "return (-1) ** n, 0.5 * x, np.float32(0.5) * n", np.ones(1), 2)


def test_tracebacks_show_the_generated_line():
    message = Value(Opaque(str), "message")
    b = Builder(message)
    b.origin = Origin("f.py", 4, "raise ValueError(message)")
    b.call(rt.throw, b.call(ValueError, message, to=Opaque(ValueError)))
    module = generate(b.finish(UNDEFINED))
    with pytest.raises(ValueError, match="no good"):
        try:
            module.load()("no good")
        finally:
            frame = traceback.extract_tb(sys.exc_info()[2])[-1]
    assert frame.line.startswith("raise ")
    assert (frame.filename, module.origins[frame.lineno].line) == (module.filename, 4)


def test_several_functions_share_a_module():
    functions = []
    for function in (np.sin, np.cos):
        x = Value(FLOAT, "x")
        b = Builder(x)
        functions.append(b.finish(b.call(function, x, to=FLOAT), "sweep"))
    module = generate(*functions)
    assert module.names == ("sweep", "sweep_2")
    assert module.text.count("import") == 1
    assert [function(0.0) for function in module.load_all()] == [0.0, 1.0]


@pytest.mark.parametrize("x", [0.5, 30.0, 3000.0])
def test_break_is_written_where_it_happens(x):
    start, y = Value(FLOAT, "x"), Value(FLOAT, "x")
    b = Builder(start)
    with b.block(y, Value(BOOL, "running")) as body:
        is_small = b.call(operator.lt, y, 1, to=BOOL)
        with b.block() as rest:
            rest.yields = [b.call(operator.truediv, y, 3, to=Value(FLOAT, "x")), True]
        results = [Value(FLOAT, "x"), Value(BOOL, "running")]
        body.yields = b.add(If(is_small, Block(yields=[y, False]), rest, results))
    results = [Value(FLOAT, "x"), Value(BOOL, "running")]
    b.add(Loop((0, 5, 1), None, [start, True], body, results, condition=1))
    expected = "for _ in range(5):\n    if x < 1:\n        break\n    x /= 3\nreturn x"
    check(b.finish(results[0]), expected, x)


def test_dead_arrays_do_not_pile_up():
    x = Value(VECTOR, "x")
    b, layer = Builder(x), x
    for depth in range(30):
        layer = b.call(np.tanh, layer, to=Value(VECTOR, f"h{depth}"))
    function, data = generate(b.finish(layer)).load(), np.ones(20_000)
    tracemalloc.start()
    try:
        function(data)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 6.5 * data.nbytes
