"""Rubin's rules: one answer from the analyses of several completed tables."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from smoothflow.messages import listed
from smoothflow.tables.parts import Array


def pool(
    fits: Iterable[Any], *, level: float = 0.95, complete_df: float | None = None
) -> pd.DataFrame:
    """Combine the same analysis of each table from `impute_many`, by Rubin's rules.

    Of m estimates with the mean variance W, and the variance B among them, the mean has the
    variance W + (1 + 1/m) B (Rubin, 1987). Its degrees of freedom are those of Barnard and Rubin
    (1999). The rules suit estimates that are about normal: pool a log odds ratio, not the ratio.

    Args:
        fits: for each table, a result of statsmodels, or a pair (estimates, variances). Those are
            numbers, arrays, series or mappings; the variances may also be a covariance matrix.
        level: the coverage of the intervals.
        complete_df: the degrees of freedom that the analysis would have without gaps. By default
            those of statsmodels' results, and infinite for pairs.

    Returns:
        A row for each term: `estimate`, `std_error`, the interval from `low` to `high`, `p_value`
        against zero, `df`, and `missing_information`, the fraction of it that the gaps cost.

    Example:
        >>> found = sf.pool([(1.0, 0.04), (1.2, 0.05), (1.1, 0.03)])
        >>> found[["estimate", "std_error", "df"]].round(2).to_numpy().tolist()
        [[1.1, 0.23, 32.0]]
    """
    fits = list(fits)
    if len(fits) < 2:
        raise ValueError(f"Pooling needs the analyses of at least two tables, not {len(fits)}")
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")
    if complete_df is None:
        complete_df = min(map(_residual_df, fits))
    if not complete_df > 0:
        raise ValueError(f"complete_df must be positive, not {complete_df!r}")
    analyses = [_analysis(fit) for fit in fits]
    terms, count = _common_terms(analyses), len(fits)
    estimates = np.stack([each["estimate"].loc[terms] for each in analyses])
    variances = np.stack([each["variance"].loc[terms] for each in analyses])

    estimate = estimates.mean(axis=0)
    added = (1 + 1 / count) * estimates.var(axis=0, ddof=1)
    total = variances.mean(axis=0) + added
    with np.errstate(divide="ignore", invalid="ignore"):
        share = np.where(added == 0, 0.0, added / total)
        df = _degrees_of_freedom(share, count, complete_df)
        reach = stats.t.isf((1 - level) / 2, df) * np.sqrt(total)
        p_value = 2 * stats.t.sf(np.abs(estimate) / np.sqrt(total), df)
    return pd.DataFrame(
        {
            "estimate": estimate,
            "std_error": np.sqrt(total),
            "low": estimate - reach,
            "high": estimate + reach,
            "p_value": p_value,
            "df": df,
            "missing_information": share + (1 - share) * 2 / (df + 3),
        },
        index=terms,
    )


def _degrees_of_freedom(share: Array, count: int, complete: float) -> Array:
    """Barnard and Rubin's, where `share` of the variance is due to the gaps."""
    if np.isinf(complete):
        return (count - 1) / share**2
    observed = (complete + 1) / (complete + 3) * complete * (1 - share)
    return 1 / (share**2 / (count - 1) + 1 / observed)


def _residual_df(fit: Any) -> float:
    # With clustered errors, statsmodels counts the clusters and not the rows.
    return float(getattr(fit, "df_resid_inference", None) or getattr(fit, "df_resid", np.inf))


def _analysis(fit: Any) -> pd.DataFrame:
    """The estimate and the variance of each term."""
    if hasattr(fit, "params") and hasattr(fit, "bse"):
        fit = fit.params, fit.bse**2
    elif not isinstance(fit, tuple | list) or len(fit) != 2:
        raise ValueError(
            "Each fit must be a result of statsmodels, or a pair (estimates, variances), "
            f"not {type(fit).__name__}"
        )
    estimates, variances = fit
    if np.ndim(estimates) == 1 and np.shape(variances) == (len(estimates),) * 2:
        diagonal = np.diag(variances)
        is_named = isinstance(variances, pd.DataFrame)
        variances = pd.Series(diagonal, variances.index) if is_named else diagonal
    is_named = all(isinstance(each, pd.Series | dict) for each in (estimates, variances))
    estimates, variances = _by_term(estimates), _by_term(variances)
    if len(variances) != len(estimates) or (is_named and {*variances.index} != {*estimates.index}):
        raise ValueError("A fit needs one variance for each of its estimates")
    if (variances < 0).any():
        raise ValueError("A variance is negative: give each fit as (estimates, variances)")
    if not estimates.index.is_unique:
        raise ValueError("Two terms of a fit have the same name")
    matched = variances if is_named else variances.to_numpy()
    return estimates.to_frame("estimate").assign(variance=matched)


def _by_term(values: Any) -> pd.Series:
    """A multinomial model has a table of terms, which become pairs of a row and a column."""
    if np.ndim(values) == 2:
        table = pd.DataFrame(values)
        terms = pd.MultiIndex.from_product([table.index, table.columns])
        return pd.Series(table.to_numpy(np.float64).ravel(), terms)
    is_named = isinstance(values, pd.Series | dict)
    return pd.Series(values if is_named else np.ravel(values), dtype=np.float64)


def _common_terms(analyses: list[pd.DataFrame]) -> pd.Index:
    terms = analyses[0].index
    for number, analysis in enumerate(analyses[1:], 2):
        if odd := sorted({*terms} ^ {*analysis.index}, key=str):
            raise ValueError(
                f"Fits 1 and {number} differ in the terms {listed(odd)}: make the same analysis "
                "of each table, with the same categories"
            )
    return terms
