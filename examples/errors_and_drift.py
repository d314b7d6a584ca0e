"""
Find errors and drift
=====================

Orders arrive every night. A detector learns from the past ones what is ordinary, flags the rows of
a new batch that are not, and says which cell to look at. *Drift* is the other worry: no row is
wrong, but a column as a whole has changed.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import smoothflow as sf

random = np.random.default_rng(0)


def orders(count, first_day, days):
    """Made-up orders of a shop that keeps office hours."""
    product = random.choice(["paper", "toner", "chair"], count, p=[0.6, 0.3, 0.1])
    quantity = 1 + random.poisson(np.where(product == "paper", 8, 1))
    kilograms = pd.Series(product).map({"paper": 2.5, "toner": 0.8, "chair": 14.0}) * quantity
    day = random.choice(pd.bdate_range(first_day, periods=days), count)
    return pd.DataFrame(
        {
            "placed": day + pd.to_timedelta(random.integers(8 * 60, 18 * 60, count), "min"),
            "product": product,
            "quantity": quantity,
            "weight": (kilograms * random.lognormal(0, 0.05, count)).round(1),
            "delivery_days": 1 + random.poisson(2, count),
        }
    )


detector = sf.FlowDetector(contamination=0.005, random_state=0).fit(orders(4000, "2025-01-06", 120))

# %%
# We spoil four rows of a later batch. The first has a weight that would be ordinary for another
# order, so no check of one column could find it.
batch = orders(500, "2025-07-07", 10).astype({"quantity": object})
batch.loc[0, ["product", "quantity", "weight"]] = ["toner", 2, 25.0]
batch.loc[1, "weight"] *= 1000
batch.loc[2, "quantity"] = "ERR"
batch.loc[3, "placed"] = pd.Timestamp("2025-07-13 03:00")

scores = detector.score_table(batch, blame=True)
print(scores[scores["flag"]].sort_values("percentile").to_string())

# %%
# A row's percentile is the share of ordinary rows that are stranger.
figure, axes = plt.subplots(figsize=(8, 3), layout="constrained")
for is_flagged, rows in scores.groupby("flag"):
    shown = rows["percentile"].clip(lower=1e-3)
    axes.scatter(rows.index, shown, s=12, label="flagged" if is_flagged else "ordinary")
axes.set(xlabel="row", ylabel="percentile, cut off at 0.001", yscale="log")
axes.legend()

# %%
# Now the courier slows down by a day. Hardly a row is strange, but ``drift`` names the column.
slower = orders(500, "2025-07-21", 10)
slower["delivery_days"] += 1
print(detector.drift(slower).to_string())
plt.show()
