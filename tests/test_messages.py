import copy
import pickle
import shlex

import pytest

from smoothflow.messages import Message, Option, TableNotice, for_command, notify


@pytest.mark.parametrize(
    ("option", "python", "command"),
    [
        (Option("max_seconds"), "max_seconds=", "--max-seconds"),
        (Option("skip", 2), "skip=2", "--skip 2"),
        (Option("header", False), "header=False", "--no-header"),
        (Option("types", {"a b": "real"}), "types={'a b': 'real'}", "--type 'a b=real'"),
        (Option("rules", ["a<b", "c"]), "rules=['a<b', 'c']", "--rule 'a<b' --rule c"),
        (Option("sep", ";", of="read_table"), "read_table(sep=';')", "--sep ';'"),
    ],
)
def test_one_record_has_two_wordings(option, python, command):
    error = ValueError(Message("Wrong: ", Message("pass ", option), file="t.csv"))
    assert str(error) == f"t.csv: Wrong: pass {python}"
    assert for_command(error) == f"t.csv: Wrong: pass {command}"


@pytest.mark.parametrize("cell", ["x'; echo hello; '", "$(id)", "a b", '"', "{0}", ""])
def test_a_shell_reads_advice_back_as_it_was_meant(cell):
    assert shlex.split(Option("missing", [cell]).for_command()) == ["--missing", cell]


def test_a_message_survives_copies_and_other_processes():
    message = Message("Pass ", Option("columns"), file="t.csv", row=3, column="a")
    for other in (copy.deepcopy(message), pickle.loads(pickle.dumps(ValueError(message))).args[0]):
        assert other == message
        assert (for_command(other), other.row, other.column) == ("t.csv: Pass --columns", 3, "a")


def test_a_notice_is_a_warning_that_points_at_the_caller():
    with pytest.warns(TableNotice, match="Try skip=1") as caught:
        notify("Try ", Option("skip", 1))
    assert caught[0].filename == __file__
    assert for_command(caught[0].message) == "Try --skip 1"
