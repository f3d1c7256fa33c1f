import ast
import doctest
import functools
import gc
import importlib.util
import linecache
import posixpath
import subprocess
import sys
import textwrap
import weakref
import zipfile
import zipimport

import gast
import numpy as np
import pytest

from srcad.sources import files
from srcad.sources.finding import NoSource, find_source


def text_of(function):
    return ast.unparse(ast.fix_missing_locations(gast.gast_to_ast(find_source(function).tree)))


def run_module(spec):
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.py"


@pytest.fixture
def load(path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write_and_import(content):
        path.write_bytes(content if type(content) is bytes else textwrap.dedent(content).encode())
        return run_module(importlib.util.spec_from_file_location("model", path))

    return write_and_import


METHOD = '''\
import math
class Modèle:
    def aire(self, côté):
        note = """é
margin
        """
# a comment at the margin
        return math.sqrt(côté), note
'''
ENCODINGS = {
    "plain": METHOD.encode(),
    "crlf": METHOD.replace("\n", "\r\n").encode(),
    "cr": METHOD.replace("\n", "\r").encode(),
    "bom": METHOD.encode("utf-8-sig"),
    "tabs": METHOD.replace("    ", "\t").encode(),
    "coding line": f"# -*- coding: latin-1 -*-\n{METHOD}".encode("latin-1"),
    "form feed": f"\f\n# \u2028\x1c\n{METHOD}".encode(),
    "no last newline": METHOD.rstrip().encode(),
}


def assert_is_the_method(module):
    source = find_source(module.Modèle.aire)
    assignment, result = source.tree.body
    assert assignment.value.value == module.Modèle().aire(1.0)[1]
    assert source.lines[result.lineno - 1].strip() == "return math.sqrt(côté), note"
    assert source.class_name == "Modèle"


@pytest.mark.parametrize("content", ENCODINGS.values(), ids=ENCODINGS)
def test_files_as_editors_save_them(load, content):
    assert_is_the_method(load(content))


@pytest.mark.parametrize("form", ["plain", "crlf", "bom", "coding line"])
def test_zipped_module(tmp_path, form):
    with zipfile.ZipFile(tmp_path / "library.zip", "w") as archive:
        archive.writestr("zipped.py", ENCODINGS[form])
    importer = zipimport.zipimporter(str(tmp_path / "library.zip"))
    assert_is_the_method(run_module(importer.find_spec("zipped")))


def test_lambdas_on_one_line():
    one, other, outer = (lambda x: x + 1), (lambda x: x + 1.0), (lambda x: lambda x: -x)
    assert [text_of(each) for each in (one, other, outer, outer(0))] == [
        "lambda x: x + 1",
        "lambda x: x + 1.0",
        "lambda x: lambda x: -x",
        "lambda x: -x",
    ]


def test_identical_lambdas_keep_their_own_columns():
    first, second = (lambda x: x), (lambda x: x)
    assert find_source(first).tree.col_offset < find_source(second).tree.col_offset


def test_lambdas_in_defaults_comprehensions_and_classes(load):
    module = load("""
        def f(x, g=lambda x: 2 * x): return g(x)
        scaled = [lambda x: k * x for k in range(2)]
        class Shape:
            area = lambda self: self.__side ** 2
    """)
    assert text_of(module.f).startswith("def f(")
    assert text_of(module.f.__defaults__[0]) == "lambda x: 2 * x"
    assert text_of(module.scaled[0]) == "lambda x: k * x"
    assert find_source(module.Shape.area).mangle("__side") == "_Shape__side"


def test_a_wrapper_is_not_mistaken_for_what_it_wraps():
    def inner(x):
        return x

    @functools.wraps(inner)
    def wrapper(x):
        return 2 * inner(x)

    assert find_source(wrapper).tree.name == "wrapper"


def test_closures_private_names_and_super(load):
    module = load("""
        from __future__ import annotations
        def make(scale):
            class _Outer(dict):
                def method(self, __x):
                    def nested(y: Missing):
                        nonlocal scale
                        class Local: pass
                        scale += self.__offset + __x
                    super().clear()
                    return nested
            return _Outer()
    """)
    instance = module.make(2)
    assert find_source(module.make).mangle("__x") == "__x"
    assert find_source(type(instance).method).class_name == "_Outer"
    source = find_source(instance.method(1))
    assert [source.mangle(name) for name in ("__x", "__x__", "_x")] == ["_Outer__x", "__x__", "_x"]


def test_names_imported_in_one_function_only(load):
    module = load("""
        def setup():
            import table
        table = {}
        import math; import cmath
        def f(x):
            return table.get(x), cmath.sin(x), math.sin(x)
    """)
    assert find_source(module.f).tree.lineno == 6


def test_asserts_that_pytest_rewrote():
    def f(x):
        assert np.all(x > 0), "positive"
        return x

    assert text_of(f) == "def f(x):\n    assert np.all(x > 0), 'positive'\n    return x"


@pytest.mark.parametrize(
    "edited",
    [
        "def f(x):\n    return x * 3\n",
        "def f(x):\n    return x * 2.0\n",
        "def f(x):\n    return x + 2\n",
        "def f(y):\n    return y * 2\n",
        "def f(x):\n    return x * (\n",
        "def g(x):\n    pass\n",
        "# gone\n",
    ],
)
def test_an_edit_after_import_is_refused(load, path, edited):
    module = load("def f(x):\n    return x * 2\n")
    path.write_text(edited)
    with pytest.raises(NoSource, match=r"model\.py.*changed since it was imported.*reload"):
        find_source(module.f)


def test_an_edit_inside_a_nested_function_is_refused(load, path):
    module = load("def f(x):\n    return lambda: x * 0.0\n")
    path.write_text("def f(x):\n    return lambda: x * -0.0\n")
    with pytest.raises(NoSource, match="changed"):
        find_source(module.f)


def test_an_edit_elsewhere_does_no_harm(load, path):
    module = load("def f(x):\n    return x * 2\n")
    path.write_text("def g(x):\n    return x\n\ndef f(x):\n    return x * 2  # doubled\n")
    assert text_of(module.f) == "def f(x):\n    return x * 2"


def test_old_and_reloaded_functions_each_find_their_own_text(load, path):
    old = load("def f(x):\n    return x * 2\n")
    linecache.getlines(str(path))
    new = load("def f(x):\n    return x * 3\n")
    assert text_of(new.f).endswith("x * 3")
    assert text_of(old.f).endswith("x * 2")


def test_a_deleted_file(load, path):
    module = load("def f(x):\n    return x\n")
    path.unlink()
    with pytest.raises(NoSource, match=r"model\.py cannot be read"):
        find_source(module.f)


def test_exec_has_no_source():
    namespace = dict(globals())
    exec("def text_of(x):\n    return x", namespace)
    with pytest.raises(NoSource, match=r"exec.*define it in a file"):
        find_source(namespace["text_of"])


def test_doctest():
    example = """
    >>> import math
    >>> def f(x):
    ...     return math.sin(x)
    >>> text_of(f).endswith("math.sin(x)"), text_of(lambda y: -y)
    (True, 'lambda y: -y')
    """
    test = doctest.DocTestParser().get_doctest(example, {"text_of": text_of}, "example", None, 0)
    assert tuple(doctest.DocTestRunner(verbose=False).run(test)) == (0, 3)


def test_ipython_cell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    cell = """
%precision 3
import math
from srcad.sources.finding import find_source
def f(x):
    return math.sin(x)
g = lambda x: math.cos(x)
print(find_source(f).tree.body[0].value.func.attr, find_source(g).tree.body.func.attr)
"""
    script = f"import IPython; IPython.InteractiveShell.instance().run_cell({cell!r})"
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.strip() == "sin cos"


def test_deep_syntax(load):
    branches = "".join(f"    elif x < {k}:\n        return {k}\n" for k in range(200))
    total = " + ".join(["x"] * 500)
    module = load(f"def f(x):\n    if x < 0:\n        return {total}\n{branches}")
    nodes = list(gast.walk(find_source(module.f).tree))
    assert sum(isinstance(node, gast.If) for node in nodes) == 201
    assert sum(isinstance(node, gast.BinOp) for node in nodes) == 499


@pytest.mark.filterwarnings("ignore")
def test_warnings_about_the_text_are_not_repeated(load, recwarn):
    module = load('def f(x):\n    return x is 1, "\\d"\n')
    recwarn.clear()
    find_source(module.f)
    assert not recwarn


@pytest.mark.parametrize("function", [np.linalg.cond.__wrapped__, textwrap.TextWrapper.wrap])
def test_library_functions_are_found_without_parsing_their_whole_file(function, monkeypatch):
    monkeypatch.delattr(files.SourceFile, "definitions")
    assert find_source(function).tree.name == function.__name__


def test_frozen_module():
    assert find_source(posixpath.basename).tree.name == "basename"


def test_the_cache_keeps_nothing_alive(load):
    module = load("def f(x):\n    return x\n")
    assert find_source(module.f) is find_source(module.f)
    source = weakref.ref(find_source(module.f))
    del module
    gc.collect()
    assert source() is None
