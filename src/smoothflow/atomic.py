"""Write a file so that a failure leaves the old one whole."""

import os
import secrets
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]

_MOST_LINKS = 40


@contextmanager
def atomic_file(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a binary file, whose content replaces `path` only if the block succeeds.

    It has the permissions of the file that it replaces from its first byte on. A pipe, a device or
    an open descriptor such as /dev/stdout has no content to protect, and is written directly.
    """
    if (number := descriptor(path)) is not None:
        # Opening it by name would empty a log that the shell opened for appending.
        sys.stdout.flush()
        with open(number, "wb", closefd=False) as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: its folder does not exist")
    if is_stream(target):
        with target.open("wb") as stream:
            yield stream
        return
    # Part of the name only, since the whole may be as long as a name can be.
    temporary = target.with_name(f".{secrets.token_hex(4)}.{target.name[-50:]}")
    is_new = not target.exists()
    mode = 0o666 if is_new else 0o600
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if not is_new:
                _copy_access(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def descriptor(path: PathLike) -> int | None:
    """The number of the open descriptor that a path such as /dev/stdout or /dev/fd/63 names."""
    link = Path(path).absolute()
    for _ in range(_MOST_LINKS):
        if link.name.isdigit() and link.parent.resolve() == Path("/dev/fd").resolve():
            return int(link.name)
        if not link.is_symlink():
            break
        link = link.parent / link.readlink()
    return None


def is_stream(path: PathLike) -> bool:
    """Whether `path` is a descriptor, a pipe or a device, and so no file to be replaced."""
    if descriptor(path) is not None:
        return True
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def _copy_access(old: Path, new: Path) -> None:
    status = old.stat()
    if hasattr(os, "chown"):
        # Anyone may choose among their own groups, but only an administrator chooses an owner.
        for owner in (-1, status.st_uid):
            with suppress(OSError):
                os.chown(new, owner, status.st_gid)
    # Some file systems, such as a memory stick's, keep no permissions.
    with suppress(OSError):
        if new.stat().st_gid == status.st_gid:
            shutil.copystat(old, new)
        else:
            new.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)
