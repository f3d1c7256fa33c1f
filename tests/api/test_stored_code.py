"""The disk cache, as a second process sees it."""

import ast
import os
import subprocess
import sys

import pytest

from tests.reference import BACKENDS

HELPER = """
import dataclasses, numpy as np
SCALE = 2.0

@dataclasses.dataclass
class Options:
    power: int = 2

def shape(x, offset=0.0):
    return (x + offset) ** Options().power

def identity(x):
    return x
"""
MAIN = """
import sys, numpy as np, srcad, helper
{rules}
def f(x):
    return helper.SCALE * np.sum(helper.shape(helper.identity(x.T)))
df = srcad.grad(f, backend=sys.argv[1])
print((df(np.array([3.0])).item(), df.cache_info().disk_hits, "srcad.tape.sweep" in sys.modules))
"""
RULE = "srcad.register_gradient(helper.identity)(lambda g, out, x: {} * g)"


@pytest.fixture
def run(tmp_path):
    def run(backend="python", helper=HELPER, rules=""):
        (tmp_path / "helper.py").write_text(helper)
        (tmp_path / "main.py").write_text(MAIN.format(rules=rules))
        environment = os.environ | {"SRCAD_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "main.py", backend]
        shown = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
        for compiled in tmp_path.rglob("helper*.pyc"):
            compiled.unlink()
        return ast.literal_eval(shown)

    return run


@pytest.fixture(autouse=True)
def bytecode_beside_the_source(monkeypatch):
    monkeypatch.delenv("PYTHONPYCACHEPREFIX", raising=False)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_second_process_compiles_nothing(run, backend):
    assert [run(backend), run(backend)] == [(12, 0, False), (12, 1, False)]


def test_edits_are_never_served_stale(run):
    run()
    for old, new, expected in [
        ("(x + offset)", "(x + offset + x)", 48),
        ("power: int = 2", "power: int = 3", 54),
        ("offset=0.0", "offset=1.0", 16),
        ("SCALE = 2.0", "SCALE = 5.0", 30),
    ]:
        assert run(helper=HELPER.replace(old, new))[0] == expected
    assert run()[:2] == (12, 1)


def test_rules_are_part_of_the_key(run):
    found = [run(rules=rules)[:2] for rules in ("", *map(RULE.format, (2, 3, 2)))]
    assert found == [(12, 0), (24, 0), (36, 0), (24, 1)]


def test_a_damaged_entry_is_rebuilt(run, tmp_path):
    run("native")
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    assert [run("native")[:2], run("native")[:2]] == [(12, 0), (12, 1)]


@pytest.mark.parametrize(("module", "is_stored"), [("colorsys", True), ("tabnanny", False)])
def test_a_file_that_hides_a_standard_module_is_not_trusted_by_name(tmp_path, module, is_stored):
    (tmp_path / "tabnanny.py").write_text("def rgb_to_hls(): pass\n")
    script = (
        f"import io, types, {module}; from srcad.dispatch import storage; "
        "shelf = types.SimpleNamespace(rule_objects=list); "
        f"storage._Writer(io.BytesIO(), shelf).dump({module}.rgb_to_hls)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert (done.returncode == 0, b"_Unstorable" in done.stderr) == (is_stored, not is_stored)
