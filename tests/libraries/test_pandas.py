"""Derivatives through Series and DataFrames."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import srcad
from tests.libraries.sparse_checks import check_along
from tests.reference import BACKENDS

X = np.array([0.7, -1.2, 2.0, 0.4, 1.5, -0.3])
DATA = pd.DataFrame(
    {
        "city": list("abcabc"),
        "n": [3, 1, 2, 2, 5, 4],
        "y": [0.5, np.nan, 1.5, -2.0, 0.3, 0.9],
        "z": [1.0, 2.0, 0.5, 3.0, 2.5, 1.5],
    },
    index=[10, 11, 12, 13, 14, 15],
)
OTHER = pd.Series([2.0, -1.0, 4.0], index=[15, 12, 99])


def series(x):
    return pd.Series(x, index=DATA.index, name="s")


def frame(x):
    return pd.DataFrame({"a": x, "b": DATA.y * x**2, "c": DATA.z, "n": DATA.n})


def score(result):
    values = np.ravel(np.asarray(result, dtype=float))
    return np.nansum(np.sin(0.3 * values + np.arange(values.size)))


def edited(x):
    table = DATA.copy()
    table["fit"] = x * table.z
    earlier = table["fit"]
    table.loc[table.n > 2, "fit"] = x[0] ** 2
    table.loc[11, "y"] = x[1]
    table.iloc[2, 3] = x[2] * 3
    table.at[13, "fit"] = 1.0
    table["fit"] *= x[3]
    table.insert(0, "w", OTHER * x[4])
    table.fillna({"w": x[5]}, inplace=True)
    table.z = table.z + earlier
    del table["city"]
    return score(table.pop("n")) + score(table)


def recurrence(x):
    s = pd.Series(0.0, index=range(6))
    for t in range(1, 6):
        s[t] = s[t - 1] * x[0] + x[t]
    s += OTHER.reset_index(drop=True) * x[1]
    return s


def on_an_array(x):
    total = np.zeros(6)
    kept = total
    total += series(x) ** 2
    total = total * x
    kept[:3] = series(x).iloc[3:]
    return score(total) + score(kept)


def by_rows(x):
    table = DATA.assign(v=x, w=lambda t: t.v * t.z)
    total = sum(row.w**2 for row in table.itertuples())
    for _, row in table.iterrows():
        total += row["v"] * row.w
    return total + sum(v * v for v in table.v) + table.iloc[2]["w"]


PROGRAMS = {
    "arithmetic": lambda x: (2 - series(x)) * DATA.z / (1 + x**2) + x[0] ** DATA.n - (-series(x)),
    "array on the left": lambda x: x * DATA.y - x[1] / DATA.z,
    "alignment": lambda x: (series(x) * OTHER + x[0] * OTHER).sum(),
    "fill_value": lambda x: series(x).mul(x[0] * OTHER, fill_value=x[1]).rsub(1.0),
    "duplicates": lambda x: pd.Series(x, list("aabbcd")) * pd.Series(x[:3], list("baa")),
    "frames": lambda x: frame(x) * frame(x**2).iloc[::-1, 1:] + frame(x).mean(),
    "down": lambda x: frame(x).div(series(x), axis=0).sub(x, axis="index") * x[:4],
    "ufuncs": lambda x: np.exp(series(x)) + np.maximum(DATA.y, x) + special.expit(frame(x)).b,
    "aligned ufunc": lambda x: np.hypot(series(x), OTHER),
    "selection": lambda x: frame(x).loc[12:, ["b", "a"]].iloc[[2, 0]].T,
    "masks": lambda x: frame(x)[frame(x).a > 0].b.dropna(),
    "scalars": lambda x: series(x)[12] * frame(x).at[13, "b"] * frame(x).iloc[0, 0],
    "where": lambda x: series(x).where(DATA.n > 2, x[0] * DATA.z).mask(DATA.n == 5, x[1]),
    "missing": lambda x: frame(x).fillna(x[0]) + frame(x).ffill() + frame(x).shift(-1).bfill(),
    "construction": lambda x: pd.DataFrame(x.reshape(3, 2)) * pd.Series({0: x[0], 1: 2.0}),
    "lists": lambda x: pd.DataFrame([[x[0], 1.0], [x[1], x[2]]], columns=["p", "q"]).p,
    "concat": lambda x: pd.concat([series(x), OTHER, x[0] * OTHER]).sort_index(kind="stable"),
    "columns": lambda x: pd.concat((series(x) ** k for k in (1, 2)), axis=1),
    "merge": lambda x: DATA.merge(pd.DataFrame({"city": list("cab"), "u": x[:3]}))[["z", "u"]],
    "sorting": lambda x: score(frame(x).sort_values("a")) + series(x).nlargest(2).sum(),
    "reshaping": lambda x: frame(x)[["a", "b"]].stack().unstack().reset_index(drop=True),
    "conversions": lambda x: (
        frame(x).to_numpy(na_value=0) * np.array(frame(x).fillna(1)) + series(x).values[:, None]
    ),
    "lists out": lambda x: series(x).tolist() + list(series(x * x).to_dict().values()),
    "numpy": lambda x: (
        np.dot(series(x), DATA.z) * np.linalg.norm(series(x)) + np.where(DATA.n > 2, series(x), 0)
    ),
    "stacked": lambda x: (
        np.column_stack([series(x), DATA.z]) + np.concatenate([series(x)])[:, None]
    ),
    "numpy reductions": lambda x: np.sum(frame(x).b) + np.mean(frame(x)) + np.std(frame(x).b),
    "scipy": lambda x: stats.norm.logpdf(DATA.z, series(x), 2.0),
    "products": lambda x: frame(x)[["c", "a"]] @ pd.Series(x[:2], ["a", "c"]) + x @ series(x),
    "changes": lambda x: (
        series(x).diff() + series(x).pct_change().abs() + series(x).clip(0, x[4] + 0.1)
    ),
    "moments": lambda x: score(frame(x).cov()) + score(frame(x).corr()) + series(x).corr(DATA.y),
    "quantiles": lambda x: frame(x).quantile([0.3, 0.5]),
    "pipe": lambda x: series(x).pipe(lambda s, k: s * k, x[0]).apply(np.sin),
    "rolling": lambda x: (
        frame(x).rolling(3, min_periods=1).mean().b + series(x).rolling(4, center=True).std()
    ),
    "groups": lambda x: frame(x).groupby(DATA.city).agg("mean") * frame(x).groupby(DATA.city).max(),
    "keys": lambda x: frame(x).groupby("n", as_index=False, sort=False)[["a", "b"]].sum(),
    "transform": lambda x: frame(x).groupby(DATA.city).a.transform("std") * x,
    "mixed": lambda x: DATA.assign(v=x).sum(numeric_only=True),
    "whole": lambda x: x * series(x).round() * series(x).astype(int) * series(x).idxmax(),
    "lookup": lambda x: (
        DATA.city.map({"a": x[0], "b": x[1]}) + DATA.city.map(pd.Series(x[:3] ** 2, list("cab")))
    ),
    "mapped": lambda x: series(x).map(lambda v: v * x[0]) + DATA.z.apply(pow, args=(x[1],)),
    "applied": lambda x: frame(x).apply(lambda column: column / column.sum()),
    "applied to rows": lambda x: DATA.assign(v=x).apply(lambda row: row.v**row.n, axis=1),
    "each group": lambda x: [g.a.prod() * k for k, g in frame(x).groupby("n", sort=False)],
    "query": lambda x: frame(x).query("n > 1 and a < 2"),
    "edited": edited,
    "recurrence": recurrence,
    "on an array": on_an_array,
    "by rows": by_rows,
}
REDUCTIONS = "sum mean var std sem median prod max min cumsum cumprod cummax"


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name):
    check_along(lambda x: score(PROGRAMS[name](x)), X + 0.013)


@pytest.mark.parametrize("name", REDUCTIONS.split())
def test_reductions_skip_nan(name):
    def f(x):
        table = frame(x)
        parts = table.b, table.a, table
        found = [getattr(part, name)() for part in parts]
        found += [getattr(table, name)(axis=1), getattr(table, name)(skipna=False)]
        return sum(map(score, found))

    check_along(f, X + 0.013)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_regression_has_its_closed_form(backend):
    def loss(q):
        return ((DATA.y - q[0] - q[1] * DATA["z"]) ** 2).mean()

    known = DATA.dropna()
    design = np.c_[np.ones(len(known)), known.z]
    expected = -2 * design.T @ (known.y.to_numpy() - design @ X[:2]) / len(known)
    np.testing.assert_allclose(srcad.grad(loss, backend=backend)(X[:2]), expected)


def test_side_effects_happen_once():
    def f(x, table):
        table["total"] += x
        print(table.describe(), table.round(1))
        return table.total.sum()

    table = pd.DataFrame({"total": np.ones(6)})
    np.testing.assert_array_equal(srcad.grad(f)(X, table), np.ones(6))
    np.testing.assert_array_equal(table.total, 1 + X)


def test_an_applied_function_runs_once_for_each_row():
    seen = []

    def term(row, k):
        seen.append(row.name)
        return k * row.z

    assert srcad.grad(lambda k: DATA.apply(term, axis=1, args=(k,)).sum())(2.0) == DATA.z.sum()
    assert seen == list(DATA.index)


def test_single_precision():
    gradient = srcad.grad(lambda x: (pd.Series(x).shift(1) ** 2).mean())(X.astype(np.float32))
    np.testing.assert_allclose(gradient, np.r_[0.4 * X[:5], 0], rtol=1e-6)


def into_integers(x):
    table = DATA.copy()
    table.loc[10, "n"] = x[2]  # which is whole, so the column stays as it is
    return table.n.sum() * 1.0


@pytest.mark.parametrize(
    "f",
    [
        lambda x: series(x).ewm(span=2).mean().sum(),
        lambda x: series(x).skew(),
        lambda x: DATA.z.rolling(2).apply(lambda v: v.sum() * x[0]).sum(),
        lambda x: pd.Series(DATA.z.to_numpy(), index=x).reset_index()["index"].sum(),
        lambda x: frame(x).set_index("a").sort_index().index.to_numpy().sum(),
        lambda x: frame(x).groupby("a").sum().reset_index().a.sum(),
        lambda x: series(x).astype("Float64").sum(),
        lambda x: DATA.z.replace(2.0, x[0]).sum(),
        into_integers,
    ],
)
def test_anything_else_is_refused(f):
    with pytest.raises(srcad.SrcadError, match="to_numpy") as caught:
        srcad.grad(f)(X)
    assert __file__ in str(caught.value)


def test_errors_are_those_of_pandas():
    with pytest.raises(KeyError):
        srcad.grad(lambda x: frame(x)["missing"].sum())(X)
    with pytest.raises(ValueError, match="broadcast"):
        srcad.grad(lambda x: (series(x) + x[:2]).sum())(X)
