"""Measures of how well synthetic rows stand in for real ones.

Shape and trend follow the definitions of SDMetrics' quality report, with every pair counted.
"""

import itertools

import numpy as np
import pandas as pd
from cart import is_number
from scipy import stats

BINS = 10
MOST_TARGETS, MOST_PREDICTORS = 10, 8


def _total_variation(real, synthetic):
    codes, found = pd.factorize(np.concatenate([real, synthetic]), use_na_sentinel=False)
    first, second = (
        np.bincount(part, minlength=len(found)) / len(part) for part in np.split(codes, [len(real)])
    )
    return np.abs(first - second).sum() / 2


def shape_error(real, synthetic):
    """The mean over columns of Kolmogorov's distance for numbers, and total variation for words."""
    errors = []
    for name in real:
        first, second = real[name].dropna(), synthetic[name].dropna()
        if not len(first) or not len(second):
            continue
        if is_number(first):
            errors.append(stats.ks_2samp(first, second, method="asymp").statistic)
        else:
            errors.append(_total_variation(first.to_numpy(object), second.to_numpy(object)))
    return float(np.mean(errors))


def _binned(column, ruler):
    """Ten equal bins over the range of the column `ruler`."""
    values, ends = (each.to_numpy(float, na_value=np.nan) for each in (column, ruler))
    return np.digitize(values, np.histogram_bin_edges(ends[~np.isnan(ends)], BINS))


def trend_error(real, synthetic, *, shared_bins=False):
    """The mean over pairs of half the difference in correlation, or of total variation.

    SDMetrics bins each table by its own extremes, so that one sample can move all the bins.
    """
    numbers = [name for name in real if is_number(real[name])]
    differences = (real[numbers].corr() - synthetic[numbers].corr()).abs() / 2
    codes = {}
    for name in real:
        if name in numbers:
            ruler = (real if shared_bins else synthetic)[name]
            codes[name] = np.r_[_binned(real[name], real[name]), _binned(synthetic[name], ruler)]
        else:
            both = pd.concat([real[name].astype(object), synthetic[name].astype(object)])
            codes[name] = pd.factorize(both, use_na_sentinel=False)[0]
    errors = []
    for first, second in itertools.combinations(real.columns, 2):
        if first in numbers and second in numbers:
            errors.append(differences.at[first, second])
        else:
            cells = codes[first] * (codes[second].max() + 1) + codes[second]
            errors.append(_total_variation(*np.split(cells, [len(real)])))
    return float(np.nanmean(errors))


def _slopes(table, target, predictors):
    """Least-squares slopes and their variances, by White's heteroscedasticity-robust formula."""
    rows = table[[target, *predictors]].astype(float).dropna().to_numpy()
    y, x = rows[:, 0], np.column_stack([np.ones(len(rows)), rows[:, 1:]])
    influence = np.linalg.pinv(x)
    slopes = influence @ y
    return slopes[1:], (influence**2 @ (y - x @ slopes) ** 2)[1:]


def slopes_agreeing(real, synthetic):
    """How many slopes differ by less than two standard errors of the difference, and of how many.

    Up to ten numeric columns are each regressed on up to eight others, all drawn with a fixed seed.
    """
    random = np.random.default_rng(0)
    usable = [n for n, c in real.items() if is_number(c) and c.notna().mean() > 0.8 and c.std() > 0]
    real, synthetic = (
        (t[usable] - real[usable].mean()) / real[usable].std() for t in (real, synthetic)
    )
    agree = []
    for target in random.permutation(usable)[: MOST_TARGETS * (len(usable) > 1)]:
        others = random.permutation([name for name in usable if name != target])[:MOST_PREDICTORS]
        (first, first_variance), (second, second_variance) = (
            _slopes(table, target, others) for table in (real, synthetic)
        )
        # An exact sum has slopes without any error.
        agree.extend(np.abs(first - second) < 2 * np.sqrt(first_variance + second_variance) + 1e-9)
    return int(np.sum(agree)), len(agree)
