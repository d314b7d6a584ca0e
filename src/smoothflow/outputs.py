"""Which files a job may write: one that the user named, or its own earlier result; never an input.

Nothing heavy is imported here, so that a command refuses a path before it loads its libraries.
"""

import hashlib
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from smoothflow.atomic import PathLike, atomic_file, is_stream
from smoothflow.messages import Message, Option, listed

_RECORD = "smoothflow-job.json"


def is_writer() -> bool:
    """Whether this process prints and writes. Under torchrun all train, but only the first does."""
    is_launched = "MASTER_ADDR" in os.environ and os.environ.get("SMOOTHFLOW_DISTRIBUTED") != "0"
    return not is_launched or os.environ.get("RANK", "0") == "0"


def check_output(path: PathLike | None, *, inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuse now an output that could not be written later, or that is one of the `inputs`.

    "-" is standard output, or standard input among the inputs. None is no file.
    """
    if path is None or not is_writer():
        return
    if any(other is not None and _is_same_file(path, other) for other in inputs):
        name = "standard output" if str(path) == "-" else path
        raise ValueError(f"cannot write {name}: this command also uses it; choose another name")
    if str(path) == "-" or is_stream(path):
        return
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder; add a file name")
    if not target.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {Path(path).parent}")
    if not all(os.access(each, os.W_OK) for each in (target, target.parent) if each.exists()):
        raise ValueError(f"cannot write {path}: permission denied")


def _is_same_file(output: PathLike, other: PathLike) -> bool:
    first = Path("/dev/stdout" if str(output) == "-" else output)
    second = Path("/dev/stdin" if str(other) == "-" else other)
    if first.exists() and second.exists():
        # A terminal is rightly both input and output.
        return first.is_file() and first.samefile(second)
    return os.path.realpath(first) == os.path.realpath(second)


def numbered(path: Path, *, is_folder: bool = False) -> Iterator[Path]:
    """The path, and then the same with -2, -3 and so on before its ending."""
    yield path
    stem, ending = (path.name, "") if is_folder else (path.stem, path.suffix)
    yield from (path.with_name(f"{stem}-{number}{ending}") for number in itertools.count(2))


def interrupted_path(path: PathLike) -> Path:
    """Where a half-trained model may go: `path` if nothing is there, else a free name beside it."""
    path = Path(path)
    if is_stream(path) or not path.exists():
        return path
    names = numbered(path.with_stem(f"{path.stem}-interrupted"))
    return next(name for name in names if not os.path.lexists(name))


def check_page(path: PathLike | None, *, inputs: Iterable[PathLike | None]) -> None:
    """As `check_output`, for a report."""
    check_output(path, inputs=inputs)
    if not (path is None or is_stream(path) or Path(path).suffix.lower() in (".html", ".htm")):
        raise ValueError(f"a report is an HTML page; end {path} in .html")


def write_page(path: PathLike, html: str, job: str) -> None:
    """Write a page, ending in a comment by which `free_page` knows it as this job's own."""
    content = html.rstrip().encode("utf-8", "replace")
    with atomic_file(path) as file:
        file.write(content + _stamp(content, job))


def free_page(default: Path, job: str) -> Path:
    """The first of `default` and its numbered names that is free, or this job's unchanged page."""

    def is_free(path: Path) -> bool:
        if not path.is_file():
            return not os.path.lexists(path)
        content, length = path.read_bytes(), len(_stamp(b"", job))
        return content[-length:] == _stamp(content[:-length], job)

    return next(filter(is_free, numbered(default)))


def _stamp(content: bytes, job: str) -> bytes:
    digest = hashlib.sha256(os.fsencode(job) + content).hexdigest()
    return f"\n<!-- smoothflow {digest} -->\n".encode()


class ResultFolder:
    """The folder for one job's files. A record in it says which job wrote which content.

    Args:
        path: the folder that the user named. It is refused if others' files are in the way.
        default: the folder if none was named. If it is taken, the next numbered one serves.
        job: what the results are about. A second run of the same job replaces the first.
        names: the files that the job will write.
        inputs: the files that it reads, or writes for another purpose.
    """

    def __init__(
        self,
        path: PathLike | None,
        *,
        default: str,
        job: str,
        names: Sequence[str],
        inputs: Sequence[PathLike | None] = (),
    ) -> None:
        self._named, self._default = path, Path(default)
        self._job, self._names, self._is_made = job, names, False
        self.path = self._choose()
        if self.path.is_dir():
            for name in names:
                check_output(self.path / name, inputs=inputs)
        else:
            check_output(self.path, inputs=inputs)

    def make(self) -> Path:
        """Create the folder and its record, and return its path."""
        if not self._is_made and is_writer():
            # Another job may have taken the folder while this one trained.
            self.path = self._choose()
            self.path.mkdir(exist_ok=True)
            self._write_record(self._own_files(self.path) or {})
            self._is_made = True
        return self.path

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield the path of one of the job's files, and then record what was written there."""
        path = self.make() / name
        try:
            yield path
        finally:
            # An interrupted job may still have saved the file.
            if path.is_file() and is_writer():
                self._write_record({**(self._own_files(self.path) or {}), name: _digest(path)})

    def _choose(self) -> Path:
        if not is_writer():
            return Path(self._named or self._default)
        if self._named is None:
            return next(filter(self._is_free, numbered(self._default, is_folder=True)))
        folder = Path(self._named)
        if folder.exists() and not folder.is_dir():
            raise ValueError(Message(Option("output"), f" names a folder, but {folder} is a file"))
        if others := self._in_the_way(folder):
            raise ValueError(
                Message(
                    f"{folder} already holds {listed(others)}, which this job did not write or "
                    "which changed since; move them, or name another folder with ",
                    Option("output"),
                )
            )
        return folder

    def _is_free(self, folder: Path) -> bool:
        if not folder.is_dir():
            return not os.path.lexists(folder)
        is_others = (folder / _RECORD).exists() and self._own_files(folder) is None
        return not is_others and not self._in_the_way(folder)

    def _in_the_way(self, folder: Path) -> list[str]:
        own = self._own_files(folder) or {}
        present = (folder / name for name in self._names if os.path.lexists(folder / name))
        return [p.name for p in present if not (p.is_file() and own.get(p.name) == _digest(p))]

    def _own_files(self, folder: Path) -> dict[str, str] | None:
        """The digests of this job's files, or None if the folder has no record of this job."""
        try:
            record = json.loads((folder / _RECORD).read_bytes())
            return dict(record["files"]) if record["job"] == self._job else None
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def _write_record(self, files: dict[str, str]) -> None:
        with atomic_file(self.path / _RECORD) as file:
            file.write(json.dumps({"job": self._job, "files": files}, indent=1).encode())


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
