"""Writes the programs of `generator`, with the lines of whole programs dropped in anywhere.

Those keep records, log, draw, time and handle errors, and mix integers, doubles and singles. All
that they leave behind is in `state()`.
"""

import re

from tests.programs import generator

HEADER = (
    generator.HEADER.replace(
        "import math\n",
        "import collections\nimport contextlib\nimport io\nimport itertools\nimport logging\n"
        "import math\nimport random\nimport time\nimport warnings\n",
    )
    + """\
class Model:
    def __init__(self):
        self.level, self.steps, self.trace, self.field = 0.25, 0, [0.1, 0.2], np.ones(4)
        self.mode, self.best = "off", None

    def step(self, k):
        self.level = 0.5 * self.level + math.sin(k)
        self.steps += 1
        self.trace.append(self.level)


class Stage:
    def __enter__(self):
        out.write("enter;")
        return 0.3

    def __exit__(self, *details):
        out.write("exit;")


@contextlib.contextmanager
def stage(name):
    history.append(name)
    try:
        yield
    finally:
        totals[name] += 1


def wave(k):
    while True:
        k = math.sin(k + 0.3)
        yield k


log = logging.Logger("program", logging.INFO)
SINGLES = np.array([0.5, -0.25, 1.5, 0.75], np.float32)
STEPS, EDGES = {1: 0.5, 8: -0.5}, [(k % 4, k / 600) for k in range(300)]


def reset():
    global out, calls, history, rows, totals, model, other, rng, last, window, by_call
    out, calls, history, rows, last = io.StringIO(), 0, [], [], 0.125
    totals, by_call, rng = collections.defaultdict(float), {}, np.random.default_rng(1)
    model = other = Model()
    window = collections.deque([0.1, 0.2], 3)
    log.handlers = [logging.StreamHandler(out)]
    np.random.seed(2)
    random.seed(3)


def state():
    drawn = rng.random(), np.random.rand(), random.random()
    dicts = [*totals.items()], [*by_call.items()]
    return out.getvalue(), calls, history, rows, dicts, vars(model), last, drawn, [*window]


"""
)

BOOKKEEPING = [
    ["history.append({n})"],
    ["history.append((calls, {n}, {V}.copy()))"],
    ["history.append({V})"],
    ["rows.append(dict(step=calls, value={n}))"],
    ["rows.append(dict(step=0, value={n}))", "{N} = np.sin(rows[-1]['value'])"],
    ["calls += 1"],
    ["calls += 1", "if calls % 5 == 0:", "    log.info('call %d: %.2f', calls, {n})"],
    ["last = np.sin(last + {n})", "{N} += 0.1 * last"],
    ["totals['sum'] += np.cos({n})", "{N} = np.sin(totals['sum'])"],
    ["totals[calls % 3] += 1"],
    ["totals['high' if {n} > 0.1234 else 'low'] += np.cos({n})"],
    ["if {n} > 0.1234:", "    totals['rare'] += np.sin({n})"],
    ["calls += 1", "by_call[calls] = np.cos({n})"],
    ["by_call[calls % 7] = np.sin({n})", "{N} = np.sin(sum(by_call.values()))"],
    ["model.step({n})"],
    ["other.step({n})", "{N} = model.level * np.cos({n})"],
    ["model.field = np.sin({v})"],
    ["model.field = {V}"],
    ["model.field[{i}] = np.cos({n})", "{V} = other.field * np.cos({v})"],
    ["model.step({n})", "{N} = np.mean(model.trace)"],
    ["log.info('at %d', len(history))"],
    ["log.debug('quiet %s', {v})"],
    ["print('line', calls, file=out)"],
    ["out.write('%d;' % model.steps)"],
    ["C = time.perf_counter()", "if time.perf_counter() - C > 1e6:", "    raise TimeoutError"],
    ["np.random.seed(calls)"],
    ["{N} += 0.1 * np.random.randn()"],
    ["{V} = {v} * rng.uniform(0.5, 1, 4)"],
    ["{N} += 0.1 * random.random()"],
    ["{N} = sorted([{n}, {n}, 0.4321], key=abs)[1]"],
    ["if {n} > 0.6789:", "    history.append(len(set(range(calls % 3))))"],
    ["{V} = srcad.map_gradient({v}, lambda g: g + 0)"],
    ["{N} = np.sin(sum(itertools.islice(wave({n}), 40)))"],
    ["for C, e in itertools.combinations({v}, 2):", "    {N} = 0.5 * {N} + np.sin(C * e) / 4"],
    ["C = []", "for e in range(40):", "    C.append((e, np.sin({N} + e)))", "{N} = C[7][1]"],
    ["model.mode = 'on' if {n} > 0.1234 else 'off'"],
    ["if model.mode == 'on':", "    {N} = np.sin({n})"],
    ["history.append((calls, model.mode))"],
    ["if {n} > 0.1234 and (model.best is None or a > model.best):", "    model.best = np.sin({n})"],
    ["if model.best is not None:", "    {N} = np.sin({n} + model.best)"],
    ["if calls in (1, 3, 8):", "    {N} += STEPS.get(calls, 0.1) * np.cos({n})"],
    ["model.trace.append(0.5 * model.trace[-2] + np.sin({n}))"],
    ["C = [0.1, {N}]", "for e in range(40):", "    C.append(np.sin(C[e] + C[-1] / 4))", "a = C[9]"],
    ["for C, e in EDGES:", "    {N} = 0.5 * {N} + e * np.sin({V}[C])"],
    ["window.append({n})", "{N} = np.sin(sum(window))"],
    ["C = collections.deque(maxlen=3)", "for e in {v}:", "    C.append(e)", "{N} = sum(C) / 3"],
]
NUMBERS = [
    ["C = 0", "if {n} > 0.1234:", "    C += np.sin({n})", "history.append(C)", "{N} += C"],
    ["C = np.full(4, max({n}, 0))", "C[1] = 2.5 * np.cos({n})", "{V} = np.sin(C + {v})"],
    [
        "C = 2 if {n} > 0.1234 else 0.5",
        "{N} = np.sin({n} + (np.int8(100) * np.ones(1, 'i1') * C)[0])",
    ],
    ["C = 0 if {n} > 0.1234 else 0.5", "{N} = np.sin({n} * ((2**60 + 1 + C) % 7))"],
    ["C = 0.1 if {n} > 0.1234 else SINGLES[{i}]", "{N} = np.sin({V}[{i}] * C)"],
    ["{V} = np.sin({v} * SINGLES)"],
    ["{N} = math.sin(abs((float({n}) - 0.0123) ** 1.5))"],
    [
        "try:",
        "    math.log({n} + 0.0123)",
        "    {N} = np.cos({n})",
        "except ValueError:",
        "    calls += 1",
    ],
    [
        "try:",
        "    {N} = math.sqrt(np.sin({n}) + 0.4321)",
        "except ValueError:",
        "    {N} = np.sin({n})",
    ],
    ["try:", "    {V}[calls % 6]", "except IndexError:", "    {N} = np.sin({n})"],
    [
        "try:",
        "    {N} = np.sin({n} + 1 / (calls % 2))",
        "except ZeroDivisionError:",
        "    out.write('z')",
    ],
]
BLOCKS = [
    ("with Stage():", None),
    ("with Stage() as C:", "{N} += C"),
    ("with stage('name'):", None),
    ("with warnings.catch_warnings():", None),
    ("try:", ["finally:", "    calls += 1"]),
]


class Writer(generator.Writer):
    def __init__(self, random):
        super().__init__(random)
        self.lines.insert(0, "global calls, last")
        self.is_in_long_loop = False

    def statement(self):
        around = [self.managed] if self.depth < 2 else []
        long = [self.long_loop] * 2 if self.depth < 2 and not self.is_in_long_loop else []
        self.pick(*[super().statement] * 5, *[self.keep] * 4, self.mix, *around, *long)()

    def lines_of(self, options):
        name = self.fresh("c")
        self.write(*(re.sub(r"\bC\b", name, line) for line in self.pick(*options)))

    def keep(self):
        self.lines_of(BOOKKEEPING)

    def mix(self):
        self.lines_of(NUMBERS)

    def managed(self):
        (opening, closing), name = self.pick(*BLOCKS), self.fresh("c")
        self.write(opening.replace("C", name))
        self.block(3)
        for line in [closing] if isinstance(closing, str) else closing or ():
            self.write(line.replace("C", name))

    def long_loop(self):
        """Long enough for single statements of its body to be compiled."""
        index = self.fresh("j")
        passes = self.pick("range(70)", "range(12)", "iter(range(12))", "[0, 1, 2] * 12", None)
        if passes is None:
            self.write(f"{index} = 0", f"while {index} < 12:", f"    {index} += 1")
        else:
            self.write(f"for {index} in {passes}:")
        self.indices.append(f"{index} % 3")
        self.loops, self.is_in_long_loop = self.loops + 1, True
        self.block(4)
        self.loops, self.is_in_long_loop = self.loops - 1, False
        self.indices.pop()


def program(random):
    return HEADER + generator.function(Writer(random))
