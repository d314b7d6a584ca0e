"""Whether analyses pooled over `impute_many` are right, where values are missing at random.

    python benchmarks/tables/pooling.py made-up [--count 200]
    python benchmarks/tables/pooling.py DATA

On made-up tables, pooled 95% intervals should cover the true slopes. On real tables with planted
gaps, pooled slopes should lie near those of the whole table. In both, an input goes missing where
the outcome is large, and the columns come in both orders. All options have their defaults.
"""

import argparse
import time
import warnings

import data
import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.special import expit

import smoothflow as sf

# Each real table's outcome and inputs. The first two inputs get gaps.
REAL = {
    "california_housing": ("median_house_value", "median_income", "housing_median_age", "latitude"),
    "wine_quality": ("alcohol", "density", "pH", "residual_sugar", "fixed_acidity"),
    "rotterdam": ("dtime", "nodes", "age", "year", "meno"),
}


def linear(random, rows):
    z = random.normal(size=rows)
    x = 0.5 * z + random.normal(size=rows)
    table = pd.DataFrame({"x": x, "z": z, "y": x + 0.5 * z + random.normal(size=rows)})
    return table, "y ~ x + z", {"x": 1.0, "z": 0.5}


def curved(random, rows):
    x, z = random.normal(size=(2, rows))
    y = x + 0.5 * x**2 + 0.5 * z + random.normal(size=rows)
    table = pd.DataFrame({"x": x, "z": z, "y": y})
    return table, "y ~ x + I(x ** 2) + z", {"x": 1.0, "I(x ** 2)": 0.5, "z": 0.5}


def mixed(random, rows):
    group = random.choice(3, rows, p=[0.45, 0.35, 0.2])
    x, count = random.gamma(4 + group, 0.5).round(1), random.poisson(2 + group)
    y = x + np.array([0, 1, -1])[group] + 0.3 * count + random.normal(size=rows)
    table = pd.DataFrame({"x": x, "z": np.array(list("abc"))[group], "count": count, "y": y})
    return table, "y ~ x + z + count", {"x": 1.0, "z[T.b]": 1.0, "z[T.c]": -1.0, "count": 0.3}


def with_gaps(table, outcome, first, second, random):
    """A third of one input goes missing, and an eighth of another, where the outcome is large."""
    rank = 2 * table[outcome].rank(pct=True) - 1
    chances = {first: expit(4 * rank - 1.2), second: expit(2 * rank - 2.2)}
    return table.assign(
        **{name: table[name].mask(random.random(len(table)) < p) for name, p in chances.items()}
    )


def pooled(holed, formula, imputations, seed):
    model = sf.FlowDensity(random_state=seed).fit(holed)
    completed = model.impute_many(holed, imputations, random_state=seed)
    return sf.pool(smf.ols(formula, table).fit() for table in completed)


def made_up(options):
    records, started = [], time.process_time()
    for seed in range(options.first, options.first + options.count):
        random, make = np.random.default_rng(seed), (linear, curved, mixed)[seed % 3]
        table, formula, truth = make(random, options.rows)
        holed, truth = with_gaps(table, "y", "x", "z", random), pd.Series(truth)
        order = ("x first", "y first")[seed % 2]
        holed = holed if order == "x first" else holed.iloc[:, ::-1]
        found = pooled(holed, formula, options.imputations, seed).loc[truth.index]
        without = smf.ols(formula, holed.dropna()).fit().conf_int().loc[truth.index]
        record = {
            "covered": truth.between(found["low"], found["high"]),
            "complete rows only": truth.between(without[0], without[1]),
            "bias": found["estimate"] - truth,
            "std_error": found["std_error"],
        }
        records.append(pd.DataFrame(record).assign(kind=make.__name__, order=order))
        if len(records) % 20 == 0:
            so_far = pd.concat(records)["covered"].mean()
            print(f"{len(records)} tables: {so_far:.1%} covered", flush=True)
    every = pd.concat(records).reset_index(names="term")
    for keys in (["kind", "term"], ["kind"], ["order"]):
        print(every.groupby(keys).mean(numeric_only=True).round(3), end="\n\n")
    print(
        f"Of all slopes, {every['covered'].mean():.1%} are covered, and "
        f"{every['complete rows only'].mean():.1%} from the complete rows only; of x's, "
        f"{every['covered'][every['term'] == 'x'].mean():.1%}. "
        f"A table takes {(time.process_time() - started) / options.count:.1f} s."
    )


def real(options):
    print("| table | order | pooled less whole slopes, in pooled standard errors |")
    for name, (outcome, *inputs) in REAL.items():
        table = data.read(options.data, name)[[*inputs, outcome]].sample(2000, random_state=0)
        holed = with_gaps(table, outcome, *inputs[:2], np.random.default_rng(0))
        formula = f"{outcome} ~ {' + '.join(inputs)}"
        whole = smf.ols(formula, table).fit().params
        for order, rows in (("outcome last", holed), ("outcome first", holed.iloc[:, ::-1])):
            found = pooled(rows, formula, 20, 0)
            offsets = ((found["estimate"] - whole) / found["std_error"])[inputs]
            listed = ", ".join(f"{term} {offset:+.1f}" for term, offset in offsets.items())
            print(f"| {name} | {order} | {listed} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="made-up, or the folder that holds tables/")
    parser.add_argument("--first", type=int, default=0, help="the first made-up table's seed")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--imputations", type=int, default=5)
    options = parser.parse_args()
    warnings.simplefilter("ignore", sf.TableNotice)
    (made_up if options.data == "made-up" else real)(options)


if __name__ == "__main__":
    main()
