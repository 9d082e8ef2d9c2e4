"""Directories that only this user can read, and that are deleted however this process ends.

A watchdog process deletes each one when its pipe from this process closes, which covers SIGKILL. If the watchdog is
killed too, as in a power cut, the next server that uses the same parent directory deletes it.
"""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock

_PREFIX = "heritage-server-"
_LOCK_FILE = "lock"
_READY_FILE = "ready"  # Created once the lock is held, so that a directory being set up does not look abandoned.
_WATCHDOG = """
import shutil, signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A service manager sends it to every process of the service.
sys.stdin.read()
shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


@dataclass(frozen=True)
class _Lease:
    path: Path
    file_lock: BaseFileLock
    watchdog: subprocess.Popen[bytes]


_leases: dict[Path, _Lease] = {}
_lock = threading.Lock()


def get_private_directory(parent: Path) -> Path:
    """Return this process's directory in `parent`. The first call creates it, and deletes abandoned ones."""
    with _lock:
        if parent not in _leases:
            _delete_abandoned_directories(parent)
            _leases[parent] = _create_lease(parent)
    path = _leases[parent].path
    path.mkdir(mode=0o700, parents=True, exist_ok=True)  # Systems clear temporary directories under running servers.
    return path


def _create_lease(parent: Path) -> _Lease:
    parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    watchdog = subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _WATCHDOG, path],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # Signals to the terminal's process group must not reach it.
    )
    file_lock = FileLock(path / _LOCK_FILE, thread_local=False)
    file_lock.acquire()
    (path / _READY_FILE).touch()
    atexit.register(_delete_at_exit, path, os.getpid())
    return _Lease(path, file_lock, watchdog)


def _delete_at_exit(path: Path, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # A fork inherits exit handlers.
        shutil.rmtree(path, ignore_errors=True)


def _delete_abandoned_directories(parent: Path) -> None:
    for path in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):  # A running server holds the lock, or the directory is another user's.
            if not path.is_symlink() and (path / _READY_FILE).exists():
                with FileLock(path / _LOCK_FILE, blocking=False):
                    shutil.rmtree(path, ignore_errors=True)
