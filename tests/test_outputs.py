"""Which files may be replaced, and how."""

import os
import threading
from pathlib import Path

import pytest

from smoothflow.atomic import atomic_file
from smoothflow.outputs import ResultFolder, check_output, free_page, interrupted_path, write_page


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, content=b"new"):
    with atomic_file(path) as file:
        file.write(content)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_a_file_has_its_permissions_while_it_is_replaced(mode):
    Path("a").write_text("old")
    Path("a").chmod(mode)
    with atomic_file("a") as file:
        assert [each.stat().st_mode & 0o777 for each in Path().iterdir()] == [mode, mode]
        file.write(b"new")
    assert (Path("a").read_text(), Path("a").stat().st_mode & 0o777) == ("new", mode)


def test_a_link_stays_a_link_and_a_long_name_works():
    Path("link").symlink_to(name := "x" * 250)
    write("link")
    assert Path("link").is_symlink() and Path(name).read_text() == "new"


def test_a_descriptor_is_written_where_it_stands():
    with open("log", "ab", buffering=0) as log:
        log.write(b"earlier ")
        Path("alias").symlink_to(f"/dev/fd/{log.fileno()}")
        write("alias")
    assert Path("log").read_text() == "earlier new"


def test_a_named_pipe_is_not_replaced():
    os.mkfifo("pipe")
    writer = threading.Thread(target=write, args=["pipe"])
    writer.start()
    assert Path("pipe").read_bytes() == b"new" and Path("pipe").is_fifo()
    writer.join()


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_an_input_is_known_under_any_name(link):
    write("input")
    link(Path("other"), "input")
    with pytest.raises(ValueError, match="also uses it"):
        check_output("other", inputs=["input"])
    check_output("/dev/null", inputs=["/dev/null"])


def run(job, path=None, **options):
    folder = ResultFolder(path, default="results", job=job, names=["a.csv"], **options)
    with folder.writing("a.csv") as file:
        write(file, job.encode())
    return str(folder.path)


def test_a_default_folder_is_reused_only_by_its_own_job():
    assert [run(job) for job in "ABAB"] == ["results", "results-2"] * 2
    Path("results/a.csv").write_text("edited by hand")
    assert run("A") == "results-3"
    assert Path("results/a.csv").read_text() == "edited by hand"


def test_a_named_folder_is_refused_while_others_files_are_in_the_way():
    Path("notes.txt").write_text("mine")
    assert run("A", ".") == run("A", ".")
    with pytest.raises(ValueError, match=r"already holds a\.csv"):
        run("B", ".")
    with pytest.raises(ValueError, match="also uses it"):
        run("A", ".", inputs=["a.csv"])
    assert Path("a.csv").read_text() == "A"


def test_a_folder_that_was_taken_during_training_is_left_to_its_job():
    slow = ResultFolder(None, default="results", job="A", names=["a.csv"])
    assert run("B") == "results" and str(slow.make()) == "results-2"


def test_a_default_page_is_reused_only_if_it_is_the_same_jobs_and_unchanged():
    page = Path("m.html")
    write_page(free_page(page, "A"), "<p>A</p>", "A")
    assert [free_page(page, job).name for job in "AB"] == ["m.html", "m-2.html"]
    page.write_bytes(page.read_bytes().replace(b"<p>A", b"<p>My remark"))
    assert free_page(page, "A").name == "m-2.html"


def test_a_half_trained_model_takes_a_free_name():
    for expected in ("m.safetensors", "m-interrupted.safetensors", "m-interrupted-2.safetensors"):
        assert interrupted_path("m.safetensors").name == expected
        write(expected)
