import pytest

import smoothflow as sf

ROWS = "".join(f"{n * 1.37:.2f},{n * n % 17}\n" for n in range(40))
GOOD = "mass,count\n" + ROWS


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with an output that must outlive every failure."""
    monkeypatch.chdir(tmp_path)
    for name in ("old.csv", "old.safetensors"):
        (tmp_path / name).write_text("old")
    yield tmp_path
    assert {path.read_text() for path in tmp_path.glob("*old*")} == {"old"}


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (None, [], ["t.csv: there is no such file"]),
        ("", [], ["t.csv", "empty"]),
        ("mass,count\n", [], ["t.csv", "no rows"]),
        (ROWS, [], ["row 1", "--no-header"]),
        (GOOD + "lost,3\n", [], ["row 42", "'lost'", "'mass'", "--missing lost"]),
        (GOOD + "3 kg,3\n", [], ["row 42", "'3 kg'", "unit"]),
        ("a;b\n950;1\n1.234;2\n", [], ["row 3", "'1.234'", "--thousands .", "--decimal ."]),
        (GOOD + "inf,3\n", [], ["row 42", "'mass'", "finite"]),
        (GOOD, ["--columns", "mas"], ["--columns", "'mas'", "did you mean 'mass'"]),
        (GOOD, ["--type", "mass=shape"], ["shape"]),
        (GOOD, ["--rule", "mass<=width"], ["width"]),
        (GOOD, ["--target", "mass", "--given", "mass"], ["--target mass"]),
        (GOOD, ["--model", "tree"], ["tree"]),
        (GOOD, ["--device", "abacus"], ["abacus"]),
        (GOOD, ["--max-seconds", "-1"], ["--max-seconds"]),
        (GOOD, ["--report", "absent/page.html"], ["no folder absent"]),
        (GOOD + ",3\n", ["--model", "coupling"], ["mass"]),
    ],
)
def test_fit_names_the_cause_in_one_line(smoothflow, folder, content, options, words):
    if content is not None:
        (folder / "t.csv").write_text(content)
    error = smoothflow("fit", "t.csv", "-o", "old.safetensors", "--max-steps", 1, *options).error
    assert all(word in error for word in words), error


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("score absent.safetensors TABLE", "absent.safetensors: there is no such model file"),
        ("score TABLE TABLE", "is not a smoothflow model file"),
        ("score cut.safetensors TABLE", "cut short"),
        ("score flow.safetensors TABLE", "holds a Flow"),
        ("score MODEL other.csv", "species"),
        ("score MODEL stray.csv", "row 3 holds '39.5?'"),
        ("score MODEL TABLE --given age", "there is no column 'age'"),
        ("sample MODEL --where species", "COLUMN=VALUE"),
        ("sample MODEL --where species=Emperor", "Emperor"),
        ("sample MODEL --where body_mass_g=heavy", "heavy"),
        ("sample MODEL --given other.csv", "none of the model's columns"),
        ("predict MODEL TABLE", "--target"),
        ("predict MODEL TABLE --target sex --quantiles 5,95", "between 0 and 1"),
        ("impute MODEL TABLE --columns age", "there is no column 'age'"),
    ],
)
def test_other_commands_name_the_cause(smoothflow, folder, penguins, penguin_model, command, words):
    (folder / "other.csv").write_text(GOOD)
    (folder / "stray.csv").write_text(penguins.read_text().replace("39.5", "39.5?"))
    (folder / "cut.safetensors").write_bytes(penguin_model.read_bytes()[:-100])
    sf.save(sf.coupling_flow(2, layers=1, hidden=(4,)), "flow.safetensors")
    paths = {"MODEL": penguin_model, "TABLE": penguins}
    arguments = [paths.get(word, word) for word in command.split()]
    assert words in smoothflow(*arguments, "-o", "old.csv").error


def test_no_command_overwrites_its_input(smoothflow, folder, penguins, penguin_model):
    assert "also uses it" in smoothflow("score", penguin_model, "old.csv", "-o", "old.csv").error
    assert "model.safetensors" in smoothflow("fit", penguins, "-o", "old.csv").error
    assert ".html" in smoothflow("report", penguin_model, penguins, "-o", "old.csv").error
