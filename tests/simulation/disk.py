"""The real SQLite journal, on a disk that can fill, fail, and lose at a power cut whatever was not flushed."""

import random
import shutil

from gatepost.daemon.runner.journal import SqliteStore
from gatepost.protocol.errors import Code, Refusal
from tests.simulation.determinism import hold_thread, now

_FULL = 2  # PRAGMA synchronous


class Disk:
    def __init__(self, folder):
        self._folder = folder
        self.images = []
        """The journal after its last flushed commit, and after each one since."""

    def lose_power(self):
        self.images = [random.choice([self.images[0], random.choice(self.images)])]

    def mount(self, process):
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir(mode=0o700)
        if self.images:
            (self._folder / "journal.sqlite").write_bytes(self.images[-1])
        return _Store(self._folder, self.images, process)


class _Store(SqliteStore):
    def __init__(self, folder, images, process):
        super().__init__(folder)
        self._images, self._process, self._full_until = images, process, 0
        images[:] = images or [self._db.serialize()]

    def commit(self, changes):
        process = self._process
        faults = {process.meet(step) for step in _steps(changes)} if process.alive else set()
        process.suffer(faults, "before")
        if changes.link and (self.failure or "disk full" in faults or now() <= self._full_until):
            process.world.history.harm(process.device.name, now() + 15, 15)  # It cannot vouch for this link.
        if "disk full" in faults:
            self._full_until = now() + random.uniform(0, 1)
        if not process.alive or now() <= self._full_until:
            raise Refusal(Code.JOURNAL_UNAVAILABLE, "The disk is full.")
        super().commit(changes)
        self._images.append(self._db.serialize())
        if "flush fails" in faults:
            self.failure = Refusal(Code.JOURNAL_UNAVAILABLE, "The flush failed.")
            process.crash_later()
            raise self.failure
        if self._db.execute("PRAGMA synchronous").fetchone() == (_FULL,):
            del self._images[:-1]
        process.suffer(faults, "after")
        if any(fault.startswith("revoke") for fault in faults if fault):
            hold_thread(1)

    def entry(self, call):
        if self._process.meet("journal lookup"):
            raise Refusal(Code.JOURNAL_UNAVAILABLE, "The read failed.")
        return super().entry(call)


def _steps(changes):
    """A read's records are no steps: they promise nothing."""
    writes = [entry for entry in changes.calls.values() if entry and entry.write]
    steps = {"acknowledged" if entry.acknowledged else entry.phase for entry in writes}
    steps |= {step for step, taken in (("link", changes.link), ("event", any(changes.events.values()))) if taken}
    return [f"journal {step}" for step in sorted(steps)]
