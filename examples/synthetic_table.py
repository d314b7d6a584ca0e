"""
Share a synthetic table
=======================

A survey cannot leave the building, but colleagues need rows to write their analysis on. We fit a
model, draw new rows, and check them before they go out.

The data are Fair's (1978) survey of 6,366 married women, which comes with statsmodels.
"""

import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import statsmodels.formula.api as smf
from statsmodels.datasets import fair

import smoothflow as sf

survey = fair.load_pandas().data.sample(frac=1, random_state=0)
train, test = survey[:5000], survey[5000:]

# %%
# The model needs no preparation. It says how it read each column. The two occupations are codes and
# not amounts, which only we can know.
codes = {"occupation": "categorical", "occupation_husb": "categorical"}
model = sf.FlowDensity(types=codes, random_state=0).fit(train)
print(model.types_[["kind", "detail"]].to_string())

synthetic = model.sample(len(train), random_state=0)
print(synthetic.head().to_string())

# %%
# Most women report no affair, and age is recorded in bands. The samples keep both habits.
figure, axes = plt.subplots(1, 3, figsize=(10, 3), layout="constrained")
for panel, name in zip(axes, ["age", "affairs", "yrs_married"], strict=True):
    panel.hist([test[name], synthetic[name]], bins=20, density=True, label=["real", "synthetic"])
    panel.set(xlabel=name, yscale="log" if name == "affairs" else "linear")
axes[0].legend()

# %%
# Would the colleagues reach the same conclusions? Here is one regression on both tables.
formula = "any_affair ~ rate_marriage + age + yrs_married + religious"
real_fit, synthetic_fit = (
    smf.logit(formula, rows.assign(any_affair=1 * (rows["affairs"] > 0))).fit(disp=False)
    for rows in (train, synthetic)
)
slopes = {"real": real_fit.params, "synthetic": synthetic_fit.params, "error": real_fit.bse}
print(pd.DataFrame(slopes).round(3))

# %%
# The report makes many such checks on rows that the model has not seen, and looks for copies of the
# training rows. Read its verdict before you share anything. This is not differential privacy.
folder = Path(tempfile.mkdtemp())
verdict = sf.report.write_report(model, test, folder / "report.html", training=train)
print(verdict.headline, *(finding.text for finding in verdict.findings), sep="\n")
sf.write_table(synthetic, folder / "synthetic.csv")
plt.show()
