"""Made-up tables, and short fits of them."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import smoothflow as sf
from smoothflow.messages import TableNotice
from smoothflow.tables.files.reading import TableReader


def fitted(table, steps=0, **options):
    with warnings.catch_warnings(action="ignore", category=TableNotice):
        return sf.FlowDensity(max_steps=steps, random_state=0, **options).fit(pd.DataFrame(table))


def read_whole(path, **options):
    """A file's cells and values, without its notices."""
    with warnings.catch_warnings(action="ignore", category=TableNotice):
        (table,) = TableReader(path=path, **options).batches(np.inf)
    return table


def weather(rows=600):
    """A table with a column of nearly every kind."""
    random = np.random.default_rng(0)
    time = pd.Timestamp("2013-01-01") + pd.to_timedelta(random.integers(8760, size=rows), "h")
    temp = np.round(random.normal(12, 8, rows), 1)
    return pd.DataFrame(
        {
            "id": np.arange(rows),
            "month": time.month,
            "time": time,
            "station": random.choice(list("ABCDEFGHIJKL"), rows),
            "dewp": np.round(temp - random.exponential(3, rows), 1),
            "temp": temp,
            "rain": np.where(random.random(rows) < 0.8, 0, random.lognormal(0, 1, rows)),
            "wind_dir": np.degrees(random.vonmises(0, 1, rows)) % 360,
            "gusts": np.where(random.random(rows) < 0.2, np.nan, random.poisson(4, rows)),
            "icy": temp < 0,
            "year": 2013,
        }
    )


def houses(seed, rows=2000):
    """A table with an order, an implication, a sum, round prices and office hours."""
    random = np.random.default_rng(seed)
    built, garage = random.integers(1900, 2000, rows), random.choice(["none", "one", "two"], rows)
    ground, upper = random.integers(40, 160, (2, rows))
    price = 1500 * (ground + upper) * random.lognormal(0, 0.15, rows)
    days = pd.bdate_range("2020-01-01", periods=500)[random.integers(500, size=rows)]
    return pd.DataFrame(
        {
            "built": built,
            "remodelled": built + random.integers(0, 25, rows),
            "garage": garage,
            "garage_area": np.where(garage == "none", 0, random.integers(10, 60, rows)),
            "ground": ground,
            "upper": upper,
            "area": ground + upper,
            "price": np.where(
                random.random(rows) < 0.7, 5000 * np.round(price / 5000), price.round()
            ),
            "sold": days + pd.to_timedelta(random.integers(9 * 3600, 17 * 3600, rows), "s"),
        }
    )


def crossed_gaps(rows, seed):
    """x goes missing where y is large, and in other rows y where x is. No order suits both."""
    random = np.random.default_rng(seed)
    x = random.normal(size=rows)
    whole = pd.DataFrame({"x": x, "y": x + random.normal(size=rows)})
    loses_x = random.random(rows) < 0.5
    is_lost = random.random(rows) < expit(3 * np.where(loses_x, whole["y"], x) + 1)
    return whole, whole.mask(np.column_stack([loses_x, ~loses_x]) & is_lost[:, None])


ZONES = {"Berlin": "Europe/Berlin", "Boston": "America/New_York", "Tokyo": "Asia/Tokyo"}


def logins(rows, layout="%Y-%m-%dT%H:%M:%S%z"):
    """Times from three cities, each in its own office hours and written with its own offset."""
    random = np.random.default_rng(0)
    seconds = 86400 * random.integers(730, size=rows) + random.integers(9 * 3600, 17 * 3600, rows)
    clocks = pd.Timestamp("2022") + pd.to_timedelta(seconds, "s")
    cities = random.choice(list(ZONES), rows, p=[0.5, 0.3, 0.2])
    times = [clock.tz_localize(ZONES[city]) for clock, city in zip(clocks, cities, strict=True)]
    return pd.DataFrame({"city": cities, "when": [time.strftime(layout) for time in times]})
