import gzip
import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import smoothflow as sf

QUICK = ("--max-steps", 2, "--seed", 0)


def text_of(source):
    return pd.read_csv(source, dtype=str, keep_default_na=False)


def test_help_loads_no_heavy_library():
    script = (
        "import sys\nfrom smoothflow.cli import build_app\n"
        "build_app()(['fit', '--help'], standalone_mode=False)\n"
        "print({'torch', 'numpy', 'pandas', 'matplotlib', 'sklearn'} & set(sys.modules))"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "--max-seconds" in run.stdout and run.stdout.endswith("set()\n")


def test_fit_reports_the_held_out_rows_of_the_saved_model(smoothflow, penguins, tmp_path):
    path = tmp_path / "m.safetensors"
    chosen = ["bill_length_mm", "body_mass_g"]
    out = smoothflow("fit", penguins, "-o", path, "--columns", ",".join(chosen), *QUICK).out
    model, table = sf.load(path), pd.read_csv(penguins)
    assert model.columns_ == chosen
    held_out = model.score_samples(table[~model.was_trained_on(table)]).mean()
    assert f"Held-out log-likelihood: {held_out:.3f}" in out
    assert "Gain over" in out and "Gaussian" in out


def test_a_commands_page_advises_flags(smoothflow, penguins, penguin_model, tmp_path):
    smoothflow("report", penguin_model, penguins, "-o", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "--show-rows" in page and "show_rows" not in page


def test_score_keeps_the_rows_and_agrees_with_python(smoothflow, penguins, penguin_model):
    outcome = smoothflow("score", penguin_model, penguins)
    original = text_of(penguins)
    assert text_of(io.StringIO(outcome.out)).iloc[:, :8].equals(original)
    expected = sf.load(penguin_model).score_samples(pd.read_csv(penguins))
    assert outcome.table["log_density"].to_numpy() == pytest.approx(expected, abs=1e-4)


def test_an_untidy_copy_scores_the_same(smoothflow, penguins, penguin_model, tmp_path):
    untidy = pd.read_csv(penguins).iloc[:, ::-1].rename(columns=str.upper).assign(note="007")
    text = "\ufeffPenguins\r\n" + untidy.to_csv(sep=";", decimal=",", index=False, na_rep=" n/a")
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(text.encode()))
    options = ("--skip", 1, "--decimal", ",", "-o", tmp_path / "out.parquet")
    assert smoothflow("score", penguin_model, tmp_path / "t.csv.gz", *options).status == 0
    scores = pd.read_parquet(tmp_path / "out.parquet")
    clean = smoothflow("score", penguin_model, penguins).table
    assert scores["log_density"].to_numpy() == pytest.approx(clean["log_density"], abs=1e-6)
    assert set(scores["note"]) == {"007"}


def test_a_planted_error_comes_first_and_is_blamed(smoothflow, penguins, penguin_model, tmp_path):
    table = pd.read_csv(penguins)
    table.loc[40, "flipper_length_mm"] = 1900
    table.to_csv(tmp_path / "t.csv", index=False)
    output = ("-o", tmp_path / "out.parquet")
    smoothflow("score", penguin_model, tmp_path / "t.csv", "--top", 8, "--blame", *output)
    top = pd.read_parquet(tmp_path / "out.parquet")
    assert len(top) == 8 and top["percentile"].is_monotonic_increasing
    assert top.loc[0, ["row", "blamed_column", "blamed_value"]].tolist() == [
        42,
        "flipper_length_mm",
        "1900",
    ]
    assert 160 < float(top.loc[0, "expected_value"]) < 240


def test_sample_is_repeatable_and_keeps_conditions(smoothflow, penguins, penguin_model):
    command = ("sample", penguin_model, "-n", 40, "--seed", 1, "--where", "species=Gentoo")
    first = smoothflow(*command)
    assert first.out == smoothflow(*command).out
    assert list(first.table) == list(text_of(penguins))
    assert first.table["species"].tolist() == ["Gentoo"] * 40


def test_sample_completes_each_given_row(smoothflow, penguin_model, tmp_path):
    (tmp_path / "g.csv").write_text("tag,species\n001,Adelie\n=2,Gentoo\n")
    outcome = smoothflow("sample", penguin_model, "--given", tmp_path / "g.csv", "-n", 3)
    drawn = text_of(io.StringIO(outcome.out))
    assert drawn["tag"].tolist() == ["001"] * 3 + ["'=2"] * 3
    assert drawn["species"].tolist() == ["Adelie"] * 3 + ["Gentoo"] * 3
    assert drawn.shape == (6, 9)


def test_predict_gives_quantiles_or_class_probabilities(smoothflow, penguins, tmp_path):
    path, new = tmp_path / "m.safetensors", tmp_path / "new.csv"
    pd.read_csv(penguins).drop(columns="body_mass_g")[:20].to_csv(new, index=False)
    smoothflow("fit", penguins, "-o", path, "--target", "body_mass_g", *QUICK)
    added = smoothflow("predict", path, new, "--quantiles", "0.9,0.1").table.iloc[:, 7:]
    assert list(added) == [f"body_mass_g_{name}" for name in ("mean", "q0.1", "q0.9", "outside")]
    assert (added.iloc[:, 1] < added.iloc[:, 0]).all() and (
        added.iloc[:, 0] < added.iloc[:, 2]
    ).all()

    smoothflow("fit", penguins, "-o", path, "--target", "species", "--given", "island", *QUICK)
    shares = smoothflow("predict", path, new).table.filter(like="species_p_")
    assert shares.shape == (20, 3) and np.allclose(shares.sum(axis=1), 1, atol=1e-3)


def test_impute_changes_and_marks_only_the_gaps(smoothflow, penguins, penguin_model):
    before, gaps = text_of(penguins), pd.read_csv(penguins).isna()
    after = text_of(io.StringIO(smoothflow("impute", penguin_model, penguins, "--seed", 0).out))
    assert after.pop("imputed").tolist() == ["|".join(gaps.columns[row]) for row in gaps.to_numpy()]
    assert (after != before).equals(gaps) and set(after["sex"]) == {"male", "female"}

    drawn = smoothflow("impute", penguin_model, penguins, "--columns", "sex", "--draws", 2).table
    assert drawn["draw"].tolist() == [1, 2] * 344
    assert drawn["sex"].notna().all() and drawn["body_mass_g"].isna().sum() == 4


def test_demo_ends_with_the_page(smoothflow, tmp_path):
    outcome = smoothflow("demo", "-o", tmp_path / "demo", "--max-steps", 30)
    assert len(sf.load(tmp_path / "demo" / "penguins.safetensors").columns_) == 8
    page = (tmp_path / "demo" / "penguins.html").read_text(encoding="utf-8")
    for heading in ("Columns", "Pairs of columns", "Calibration", "Least likely rows", "Training"):
        assert f"<h2>{heading}</h2>" in page
    assert outcome.err.splitlines()[-1].endswith("penguins.html")


def test_sample_within_ranges_and_sets(smoothflow, penguin_model):
    where = ["body_mass_g=4000..4500", "year=2008..", "island=Dream", "island=Biscoe"]
    options = [word for text in where for word in ("--where", text)]
    table = smoothflow("sample", penguin_model, "-n", 60, "--seed", 0, *options).table
    assert table["body_mass_g"].between(4000, 4500).all() and table["body_mass_g"].nunique() > 5
    assert table["year"].min() == 2008 and set(table["island"]) == {"Dream", "Biscoe"}


def test_fit_lists_its_relations_and_can_leave_them_out(smoothflow, tmp_path):
    parts = np.random.default_rng(0).integers(1, 500, (2, 200))
    table = pd.DataFrame({"net": parts[0], "tax": parts[1], "gross": parts.sum(axis=0)})
    table.to_csv(tmp_path / "t.csv", index=False)
    command = "fit", tmp_path / "t.csv", "-o", tmp_path / "model", "--max-steps", 1
    printed = smoothflow(*command).out
    relation = sf.load(tmp_path / "model").relations_.set_index("kind")["relation"]["sum"]
    assert relation in printed
    assert relation not in smoothflow(*command, "--ignore-relation", relation).out
    assert "exceptions" not in smoothflow(*command, "--no-relations").out


def test_fit_says_why_a_column_got_its_kind_and_words_its_advice_with_flags(smoothflow, tmp_path):
    rows = [f"0{n % 3}1,2023{n % 12 + 1:02}15,name{n}" for n in range(60)]
    (tmp_path / "t.csv").write_text("\n".join(["code,day,who", *rows]))
    command = "fit", tmp_path / "t.csv", "-o", tmp_path / "model", "--max-steps", 1
    printed = smoothflow(*command).out
    assert "leading zeros" in printed and "its numbers spell dates" in printed
    assert "--type who=categorical" in smoothflow(*command, "--columns", "who").error
