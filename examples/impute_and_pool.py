"""
Impute, and pool a regression
=============================

Dropping the rows with a gap biases a regression whenever the gaps depend on the outcome. *Multiple
imputation* fills the table several times, runs the analysis on each, and pools the results, so that
the standard errors include what the gaps leave unknown.

The data are the 442 diabetes patients of Efron et al. (2004), which come with scikit-learn. We
hide values ourselves, so that we know the right answer.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from sklearn.datasets import load_diabetes

import smoothflow as sf

patients = load_diabetes(as_frame=True, scaled=False).frame
patients = patients.rename(columns={"target": "progression", "bp": "pressure", "s5": "lipids"})
patients = patients[["age", "sex", "bmi", "pressure", "lipids", "progression"]]

# %%
# The sicker the patient, the likelier the body mass index is missing. The gaps depend only on a
# column that we see, which is what *missing at random* means.
chance = 0.7 * patients["progression"].rank(pct=True) ** 2
is_hidden = np.random.default_rng(0).random(len(patients)) < chance
recorded = patients.assign(bmi=patients["bmi"].mask(is_hidden))
print(f"{is_hidden.mean():.0%} of bmi is missing")

# %%
# Fit the model to the table with its gaps, outcome included, and complete it twenty times. The
# filled values lie above the observed ones, as they should here.
model = sf.FlowDensity(random_state=0).fit(recorded)
completed = model.impute_many(recorded, 20, random_state=0)
plt.figure(sf.report.plot_imputations(recorded, completed))

# %%
# ``sf.pool`` combines the twenty regressions by Rubin's rules.
formula = "progression ~ bmi + pressure + lipids"
pooled = sf.pool([smf.ols(formula, table).fit() for table in completed])
print(pooled.round(2).to_string())

# %%
# Beside the answer from the whole table, and that from the complete rows alone:
slopes = {
    "whole table": smf.ols(formula, patients).fit().params,
    "pooled": pooled["estimate"],
    "complete rows": smf.ols(formula, recorded).fit().params,
}
print(pd.DataFrame(slopes).round(2))
plt.show()
