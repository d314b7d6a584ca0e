"""Table models of every column kind, rule and estimator, for the files in storage/saved.

Each maker gives a model, rows to ask it about, and the column whose quantiles have a closed form.
"""

import warnings

import numpy as np
import pandas as pd
from table_support import crossed_gaps, houses, logins

import smoothflow as sf

ROWS, LEVELS = 400, [0.05, 0.5, 0.95]


def density(table, steps=40, fit=None, **options):
    with warnings.catch_warnings(action="ignore"):
        return sf.FlowDensity(max_steps=steps, random_state=0, **options).fit(table, **(fit or {}))


def with_odd_rows(table, **cells):
    """Eight rows as they are, then one for each odd cell."""
    odd = [table[:1].assign(**{name: cell}) for name, cell in cells.items()]
    return pd.concat([table[:8], *odd], ignore_index=True)


def numbers(random):
    x = random.normal(size=ROWS)
    table = pd.DataFrame(
        {
            "real": x,
            "offset": 1e9 + x**2 + random.normal(size=ROWS),
            "heavy": x + random.standard_t(1.5, ROWS),
            "positive": np.exp(x + random.normal(size=ROWS)),
            "share": random.beta(0.7, 0.7, ROWS),
            "capped": np.minimum(50, 40 + 10 * np.abs(x) + random.normal(size=ROWS)),
            "angle": (random.vonmises(0, 2, ROWS) + x / 3) % (2 * np.pi),
            "last": np.sin(2 * x) + random.normal(size=ROWS) / 4,
        }
    )
    types = {"heavy": "heavy-tailed", "share": "bounded:0:1", "angle": f"angle:{2 * np.pi}"}
    rows = with_odd_rows(table, real=40.0, positive=-1.0, share=2.0, capped=np.nan)
    return density(table, types=types), rows, "last"


def grids(random):
    x = random.normal(size=ROWS)
    coded = random.choice([0, 99, -1], ROWS, p=[0.3, 0.1, 0.6])
    table = pd.DataFrame(
        {
            "count": random.poisson(np.exp(1 + x / 2)),
            "nullable": pd.array(np.where(x > 1, None, random.poisson(20, ROWS)), dtype="Int64"),
            "knots": 1.15078 * random.poisson(9, ROWS),
            "levels": random.choice([0.06, 0.5, 1.0, 1.25, 3, 10], ROWS),
            "coded": np.where(coded < 0, random.integers(1, 60, ROWS), coded),
            "wind_dir": np.round(np.degrees(random.vonmises(0, 1, ROWS)), -1) % 360,
            "single": (x + random.normal(size=ROWS)).astype("float32"),
            "constant": 7,
            "grade": np.clip(np.round(5 + 3 * x), 0, 10),
            "last": np.round(4 * (x**2 + random.normal(size=ROWS))) / 4,
        }
    )
    types = {"grade": "integer+bounded:0:10", "coded": "spike:0:99", "last": "rounded:0.25"}
    rows = with_odd_rows(table, count=500, levels=2.0, constant=8, grade=11.0)
    return density(table, types=types), rows, "last"


def words(random):
    x = random.normal(size=ROWS)
    table = pd.DataFrame(
        {
            "id": [f"row {number}" for number in range(ROWS)],
            "word": np.where(x > 1.2, None, random.choice(["Zürich", "Bern", "=Basel"], ROWS)),
            "seldom": ["once", "twice", "twice", *random.choice(["a", "b"], ROWS - 3)],
            "size": pd.cut(x + random.normal(size=ROWS), [-9, -1, 1, 9], labels=["S", "M", "L"]),
            "flag": x + random.normal(size=ROWS) > 0,
            "binary": random.integers(2, size=ROWS),
            "postcode": random.choice([1010, 2020, 8001, 9000], ROWS),
            "unused": x**3,
            "last": np.where(random.random(ROWS) < 0.2, np.nan, x),
        }
    )
    model = density(table, types={"postcode": "categorical", "unused": "ignore"})
    return model, with_odd_rows(table, word="Genf", postcode=4000), "last"


def times(random):
    def hours(most):
        return pd.to_timedelta(random.integers(most, size=ROWS), "h")

    zoned = pd.Series(pd.Timestamp("2021-01-01", tz="America/New_York") + hours(8760))
    days = pd.Series(pd.Timestamp("1990-01-01") + 24 * hours(9000))
    table = pd.DataFrame(
        {
            "zoned": zoned,
            "naive": pd.Timestamp("2020-05-01") + hours(10**7) / 3600,
            "british": days.dt.strftime("%d/%m/%Y"),
            "hour": zoned.dt.hour,
            "weekday": zoned.dt.day_name(),
            "duration": hours(200),
            "last": np.cos(zoned.dt.hour / 4) + random.normal(size=ROWS) / 3,
        }
    )
    return density(table), with_odd_rows(table, british="03/04/2001", hour=25), "last"


def skipped_lookup(random):
    code, seller = random.integers(6, size=ROWS), random.choice(["shop", "farm"], ROWS)
    table = pd.DataFrame({"seller": seller, "code": np.array(list("ABCDEF"))[code]})
    table["region"] = pd.Series(np.array(["north", "south"])[code % 2]).where(seller == "shop")
    table["last"] = code + random.normal(size=ROWS)
    return density(table), with_odd_rows(table, region="north", seller="shop"), "last"


def relations(random):
    a, b = np.round(random.gamma(4, 5, (2, ROWS)), 2)
    city = random.integers(6, size=ROWS)
    table = pd.DataFrame(
        {
            "city": np.array(list("ABCDEF"))[city],
            "state": np.array(["north", "south"])[city % 2],
            "height": np.array([3.5, 80, 12, 410, 7, 55])[city],
            "a": a,
            "b": b,
            "total": a + b,
            "inches": a / 2.54,
            "band": np.where(b < 15, "low", np.where(b < 25, "middle", "high")),
            "last": a / b + random.normal(size=ROWS),
        }
    )
    return density(table), with_odd_rows(table, total=1.0, state="east", height=80.5), "last"


def ruled_rows(random):
    low = random.normal(size=ROWS)
    start = random.poisson(5, ROWS)
    middle = low + random.exponential(size=ROWS)
    return pd.DataFrame(
        {
            "start": start,
            "end": start + 1 + random.poisson(2, ROWS),
            "floor": 2 + random.exponential(size=ROWS),
            "low": low,
            "middle": middle,
            "last": middle + random.exponential(size=ROWS),
        }
    )


def rules(random):
    table = ruled_rows(random)
    model = density(table, rules=["start<end", "floor>=2", "low<=middle", "last>=middle"])
    return model, with_odd_rows(table, end=0, floor=1.0, low=30.0), "last"


def curved_rows(random, count=ROWS):
    x = random.normal(size=count)
    return pd.DataFrame(
        {
            "shop": random.choice(list("pqr"), count),
            "x": x,
            "positive": np.exp(x / 2 + random.normal(size=count) / 2),
            "last": x**2 + random.normal(size=count) / 3,
        }
    )


def given(random):
    table = curved_rows(random).assign(weight=random.random(ROWS), subject=np.arange(ROWS) // 4)
    fit = {"sample_weight": "weight", "groups": "subject"}
    return density(table, fit=fit, given=["shop", "x"], family="spline"), table[:8], "last"


def long_table(random):
    """Long enough for the finest features of earlier columns."""
    table = curved_rows(random, 112_000)[["x", "last"]]
    return density(table, family="cubic_rational"), table[:8], "last"


def whole_rows(model, **options):
    def make(random):
        table = curved_rows(random)
        return density(table, 5, model=model, given=["shop"], **options), table[:8], None

    return make


def regressor(target, **options):
    def make(random):
        table = curved_rows(random)
        inputs = table.drop(columns="last").assign(gappy=table["x"].where(table["shop"] != "p"))
        y = pd.Series(target(table), name="y")
        model = sf.FlowRegressor(max_steps=40, random_state=0, **options).fit(inputs, y)
        return model, inputs.assign(y=y)[:8], "y"

    return make


def heaps(random):
    """With a calendar, an order, an implication and a sum."""
    table = houses(0, 600)
    return density(table), with_odd_rows(table, price=123457.0, remodelled=1800, area=5), None


def trends(random):
    table = houses(0, 200)[["ground", "upper", "price"]]
    rows = pd.concat([table[:6], table[:2].assign(ground=[400, np.nan])], ignore_index=True)
    return density(table, given=["ground", "upper"]), rows, "price"


def tilted(random):
    whole, holed = crossed_gaps(600, 0)
    return density(holed), whole[:8], None


def zones(random):
    table = logins(200)
    return density(table), table[:8], None


def wide(random):
    """Wide enough for each network to read only some features."""
    table = pd.DataFrame(random.normal(size=(ROWS, 30)).cumsum(1)).add_prefix("c")
    return density(table, 5), table[:8], "c29"


def classifier(random):
    table = curved_rows(random)
    inputs, y = table.drop(columns="last"), np.where(table["last"] > 1, "high", "low")
    model = sf.FlowClassifier(max_steps=40, random_state=0).fit(inputs, y)
    return model, inputs.assign(y=y)[:8], "y"


def detector(random):
    table = houses(0, 200)
    model = sf.FlowDetector(max_steps=20, random_state=0).fit(table)
    return model, with_odd_rows(table, price=1e7, garage="ten", area=5), None


KINDS = {
    "table-heaps": heaps,
    "table-trends": trends,
    "table-tilted": tilted,
    "table-zones": zones,
    "table-wide": wide,
    "table-skipped-lookup": skipped_lookup,
    "classifier": classifier,
    "detector": detector,
    "table-numbers": numbers,
    "table-grids": grids,
    "table-words": words,
    "table-times": times,
    "table-relations": relations,
    "table-rules": rules,
    "table-given": given,
    "table-long": long_table,
    "table-coupling": whole_rows("coupling", family="affine"),
    "table-autoregressive": whole_rows("autoregressive", family="affine"),
    "regressor-capped": regressor(lambda rows: rows["last"].round(1).clip(upper=1.5)),
    "regressor-ruled": regressor(lambda rows: rows["x"] + rows["last"].abs(), rules=["y>=x"]),
    "regressor-classes": regressor(lambda rows: np.where(rows["last"] > 1, "high", "low")),
    "regressor-time": regressor(
        lambda rows: pd.Timestamp("2020-01-01") + pd.to_timedelta((30 * rows["last"]).round(), "D")
    ),
}


def answers(model, rows, target):
    """What the model says of the rows without drawing random numbers, as lists of floats."""
    if isinstance(model, sf.FlowDetector):
        found = {"scores": model.score_samples(rows), "decisions": model.decision_function(rows)}
    elif isinstance(model, sf.FlowClassifier):
        found = {"probabilities": model.predict_proba(rows.drop(columns=target))}
    elif isinstance(model, sf.FlowDensity):
        found = {"scores": model.score_samples(rows)}
        if target is not None:
            predicted = model.predict_column(rows[:8], target, levels=LEVELS)
            found["quantiles"] = predicted[[f"q{level}" for level in LEVELS]].to_numpy()
    else:
        inputs, y = rows.drop(columns=target), rows[target]
        found = {"scores": model.predict_log_density(inputs, y)}
        if hasattr(model, "classes_"):
            found["probabilities"] = model.predict_proba(inputs)
        else:
            found["quantiles"] = model.predict_quantiles(inputs, LEVELS)
            found["cdf"] = model.predict_cdf(inputs, y)
    return {name: as_floats(values) for name, values in found.items()}


def as_floats(values):
    if values.dtype.kind == "M":
        values = (values - np.datetime64("2020-01-01")) / np.timedelta64(1, "D")
    return values.astype(float).ravel().tolist()
