"""What a saved table model, and its report, give away of the rows."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file
from saved_models import FOLDER
from scipy import stats
from table_support import fitted

import smoothflow as sf
from smoothflow.diagnostics.rows import Evidence
from smoothflow.report.table_report import table_page
from smoothflow.tables.fingerprints import Origin, TrainingRecord, row_hashes
from smoothflow.tables.questions.percentiles import ScoreQuantiles, made_up_contexts


def people(rows=600, seed=0):
    random = np.random.default_rng(seed)
    age = random.uniform(18, 90, rows)
    return pd.DataFrame(
        {
            "age": age,
            "salary": random.lognormal(10 + age / 100, 0.3),
            "height": random.normal(170, 9, rows),
            "test": random.choice(["neg", "pos"], rows),
        }
    )


def survey(rows, seed):
    random = np.random.default_rng(seed)
    return random.choice(4, (rows, 5), p=[0.6, 0.25, 0.1, 0.05]).astype(float)


def reloaded(model, folder):
    sf.save(model, folder / "model.safetensors")
    return sf.load(folder / "model.safetensors")


@pytest.fixture(scope="module")
def model():
    return fitted(people(), 30)


def test_only_the_model_in_memory_knows_single_rows(model, tmp_path):
    table = people()
    trained = model.was_trained_on(table)
    assert np.sum(~trained) == model.held_out_["rows"]
    assert np.array_equal(model.was_trained_on(table[:50]), trained[:50])
    for saved in (reloaded(model, tmp_path), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(saved.was_trained_on(table), trained)
        assert np.array_equal(saved.was_trained_on(table[::-1]), trained[::-1])
        assert np.array_equal(saved.was_trained_on(table[:50], training=table), trained[:50])
        with pytest.raises(ValueError, match="pass its table as training="):
            saved.was_trained_on(table.assign(test="pos"))
        with pytest.raises(ValueError, match="not the one that this model was fitted to"):
            saved.was_trained_on(table[:50], training=table[1:])


def test_a_long_table_is_known_by_position_with_new_rows_appended():
    values = np.random.default_rng(0).normal(size=(120_000, 2))
    trained = np.arange(100_000) % 7 > 0
    record = pickle.loads(pickle.dumps(TrainingRecord.of(row_hashes(values[:100_000]), trained)))
    # Another parser may give each number's neighbour.
    origins = record.origins(row_hashes(np.nextafter(values.round(20), 0)))
    assert np.array_equal(origins[:100_000], np.where(trained, Origin.TRAINED, Origin.HELD_OUT))
    assert (origins[100_000:] == Origin.NEW).all()


def test_equal_answers_in_a_survey_are_not_taken_for_the_same_row():
    old, new, trained = survey(3000, 0), survey(1000, 1), np.arange(3000) >= 300
    record = TrainingRecord.of(row_hashes(old), trained)
    assert np.array_equal(record.origins(row_hashes(old)) == Origin.TRAINED, trained)
    assert (record.origins(row_hashes(new)) == Origin.NEW).all()
    mixed = record.origins(row_hashes(np.concatenate([new, old])))
    assert np.bincount(mixed).tolist() == [2700, 300, 1000]


def test_rows_without_weight_belong_to_the_table_but_not_to_training(tmp_path):
    table = people(200).assign(weight=np.arange(200) % 2)
    model = sf.FlowDensity(max_steps=0, random_state=0).fit(table, sample_weight="weight")
    trained = reloaded(model, tmp_path).was_trained_on(table)
    assert not trained[::2].any() and trained.sum() == 100 - model.held_out_["rows"]


@pytest.mark.parametrize("rows", [40, 3000])
def test_quantiles_follow_the_scores_and_hold_none_of_them(rows):
    scores = -np.random.default_rng(0).chisquare(5, rows)
    quantiles = ScoreQuantiles.of(scores)
    ranks = (stats.rankdata(scores) - 0.5) / rows
    assert quantiles.share_below(scores) == pytest.approx(ranks, abs=max(1.5 / rows, 0.002))
    assert not np.isin(quantiles.scores, scores).any()
    ends = quantiles.share_below(np.array([-np.inf, -1e3, 1e3, np.nan]))
    assert ends == pytest.approx([0, 0, 1, np.nan], abs=1e-9, nan_ok=True)


def test_equal_scores_count_half():
    quantiles = ScoreQuantiles.of(np.repeat([-3.0, -1.0], [200, 800]))
    assert quantiles.share_below(np.array([-3.0, -1.0])) == pytest.approx([0.1, 0.6], abs=0.005)


def test_made_up_contexts_keep_the_dependence_and_no_cell():
    given = people()[["age", "salary"]].to_numpy()
    contexts = made_up_contexts(given, [False, False])
    assert not np.isin(contexts, given).any()
    assert stats.spearmanr(contexts)[0] == pytest.approx(stats.spearmanr(given)[0], abs=0.1)


@pytest.mark.parametrize("given", [None, ["age"]])
def test_percentiles_given_a_column_are_uniform_without_real_rows(given, tmp_path):
    model = reloaded(fitted(people(2000), 30, given=given), tmp_path)
    found = model.score_table(people(400, seed=1), given=["salary"])["percentile"]
    assert stats.kstest(found / 100, "uniform").statistic < 0.08


def test_a_format_1_model_loses_its_rows_and_hashes_when_saved_again(tmp_path):
    def arrays(path):
        return [array for name, array in load_file(path).items() if name.startswith("array")]

    old = arrays(FOLDER / "table.safetensors")
    (rows,) = [array for array in old if array.ndim == 2 and len(array) == 45]
    (scores,) = [array for array in old if array.shape == (45,) and (array < -1).all()]
    model = reloaded(sf.load(FOLDER / "table.safetensors"), tmp_path)
    new = arrays(tmp_path / "model.safetensors")
    assert not any(array.dtype == np.int32 or array.shape == rows.shape for array in new)
    assert not any(np.isin(scores, array).any() for array in new)
    found = model.score_table(model._fitted.model.schema.write(rows))["percentile"]
    assert found.to_numpy() == pytest.approx(100 * (stats.rankdata(scores) - 0.5) / 45, abs=2.3)


def test_the_page_shows_cells_and_labels_only_on_request(model):
    table = people().set_axis([f"person{number}@example.org" for number in range(600)])
    place = int(np.argmin(model.score_table(table)["percentile"]))

    def cells(**options):
        sections = table_page(model, Evidence.of(model, table), title="", **options).sections
        (section,) = [each for each in sections if each.title == "Least likely rows"]
        return [str(cell) for row in section.blocks[1].rows for cell in row]

    def shown(cells):
        return [table.index[place] in cells, any(re.match(r"\d{4,}\.", cell) for cell in cells)]

    hidden = cells()
    assert hidden[0] == str(place + 1) and hidden[2] in table.columns
    assert shown(hidden) == [False, False]
    assert shown(cells(show_rows=True)) == [True, True]


def stored_numbers(path):
    """Every number in a model file, from its arrays and from its description."""
    with safe_open(path, "numpy") as file:
        text = file.metadata()["smoothflow"]
    written = [float(each) for each in re.findall(r"-?\d+(?:\.\d+)?(?:e[+-]?\d+)?", text)]
    arrays = [array.ravel() for array in load_file(path).values() if array.dtype == np.float64]
    return np.abs(np.concatenate([written, *arrays]))


@pytest.mark.parametrize("estimator", [sf.FlowDensity, sf.FlowDetector])
def test_a_file_holds_no_value_that_fewer_than_five_rows_have(estimator, tmp_path):
    random, rows = np.random.default_rng(0), 1500
    income = random.lognormal(11, 0.5, rows).round(2)
    income = np.where(random.random(rows) < 0.6, income.round(-3), income)
    income[:4], first = 61_234.56, random.uniform(1000, 9000, rows)
    table = pd.DataFrame(
        {
            "income": income,
            "first": first,
            "second": first + random.exponential(500, rows),
            "owed": np.where(random.random(rows) < 0.3, 0, random.pareto(2, rows) * 1000),
            "large": random.integers(10**6, 10**9, rows),
            "seen": pd.to_datetime(random.integers(15 * 10**8, 16 * 10**8, rows), unit="s"),
        }
    )
    table["total"] = table["first"] + table["owed"]
    sf.save(estimator(max_steps=2, random_state=0).fit(table), tmp_path / "model")
    stored = stored_numbers(tmp_path / "model")
    table["seen"] = (table["seen"] - pd.Timestamp(0)).dt.total_seconds()
    for name, cells in table.items():
        counts = cells.value_counts()
        # A round number is stored for many reasons, and names nobody.
        rare = counts.index[(counts < 5) & (counts.index % 1000 != 0)]
        assert not rare[rare.isin(stored)].tolist(), name
