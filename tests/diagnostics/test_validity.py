import numpy as np
import pandas as pd
import pytest
from table_support import houses

from smoothflow.diagnostics import check_validity
from smoothflow.diagnostics.patterns import find_habits, find_rules


def texts(patterns, kind):
    return {pattern.text for pattern in patterns if pattern.kind == kind}


def test_the_planted_rules_are_found_despite_an_exception():
    table = houses(0)
    table.loc[0, ["remodelled", "area"]] = 1800, 5
    rules = find_rules(table)
    assert "built ≤ remodelled" in texts(rules, "order")
    assert texts(rules, "sum") == {"area = ground + upper"}
    assert texts(rules, "implication") == {
        "if garage is none, garage_area is 0",
        "if garage_area is 0, garage is none",
    }


def test_the_planted_habits_are_found():
    habits = find_habits(houses(0))
    assert "price is a multiple of 5000" in texts(habits, "heap")
    assert {"sold keeps its usual weekdays", "sold keeps its usual hours"} <= texts(
        habits, "calendar"
    )


def test_unrelated_columns_have_only_their_ranges():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(2000, 10))).add_prefix("x")
    table = table.join(pd.DataFrame(random.choice(list("abcdef"), (2000, 10))).add_prefix("word"))
    table["when"] = pd.to_datetime(random.integers(10**9, size=2000), unit="s")
    assert {rule.kind for rule in find_rules(table)} == {"range"}
    assert find_habits(table) == []


def test_the_shares_that_break_a_rule_are_counted():
    samples = houses(2, 500)
    samples.loc[:49, "remodelled"] = samples["built"] - 1
    samples.loc[40:59, "price"] = -5000.0
    check = check_validity(houses(0), houses(1, 500), samples)
    assert check.rules[["text", "samples"]].to_numpy()[:2].tolist() == [
        ["built ≤ remodelled", 0.1],
        ["the range of price", 0.04],
    ]
    assert check.samples_invalid == pytest.approx(0.12, abs=0.005) and check.real_invalid < 0.005
