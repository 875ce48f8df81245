"""One run over a list of inputs: what is left to do, and how each case ended."""

import hashlib
import json
import logging
import sys
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from vesselflow import __version__
from vesselflow.cohort.ledger import LEDGER, Entry, Ledger, Record
from vesselflow.cohort.names import assign_names, owner
from vesselflow.cohort.summary import REPORT, SUMMARY, Row, record_run, row_of, still_stands, write_summary
from vesselflow.errors import InputError
from vesselflow.io import Source, pair
from vesselflow.io.formats import split_name
from vesselflow.io.search import identity, matching_files

logger = logging.getLogger(__name__)

NOT_DONE = "not done, since the run was interrupted or is still going; run it again to finish"
SHOWN_FAILURES = 10


def all_or_none(writing: Iterable[Path]) -> list[Path]:
    """The files that a lazy `writing` writes. If it fails, those before are removed."""
    written: list[Path] = []
    try:
        written.extend(writing)
    except BaseException:
        for path in written:
            path.unlink(missing_ok=True)
        raise
    return written


def raise_failures(messages: Sequence[str], total: int, table: Path) -> None:
    if len(messages) > 1:
        for message in messages[:SHOWN_FAILURES]:
            logger.error("failed: %s", message)
        raise InputError(f"{len(messages)} of {total} cases failed; every reason is in {table}")
    if messages:
        raise InputError(messages[0] + (f" (1 of {total} cases failed; see {table})" if total > 1 else ""))


@dataclass
class Case:
    source: Source
    name: str
    region: Source | None
    key: str = ""
    failure: str = NOT_DONE  # for the summary, should the folder have no record of the case
    superseded: dict[str, Path] = field(default_factory=dict)  # earlier outputs, kept until new ones are written


class Cohort:
    """Nothing is written before `running`.

    Args:
        job: "segment" or "measure".
        outputs: the kinds of file that each case gets.
        regions: files that are paired with the inputs by name.
        aside: labels and regions, which like the inputs are never replaced.
    """

    def __init__(
        self,
        job: str,
        sources: Sequence[Source],
        folder: Path,
        outputs: Collection[str],
        *,
        regions: Any = None,
        stack: bool = False,
        aside: Sequence[str] = (),
    ) -> None:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder}: is a file; name a folder for the outputs")
        self.job, self.folder, self.ledger = job, folder, Ledger(folder)
        self.outputs = {*outputs, "overlay"} if job == "segment" and "measurements" in outputs else set(outputs)
        partners = {} if regions is None else pair(sources, regions, stack=stack)
        inputs = [path for source in sources for path in source.paths]
        folders = {path.parent for path in inputs}
        self.protected = set(map(identity, [*inputs, *(f for spec in aside for f in matching_files(spec, folders))]))
        self.rows: list[Row] = []  # how each case ended; only the lead process learns that
        self._lock = threading.Lock()  # two cases may set files aside in one folder, and remove it when it is empty
        names = assign_names(sources, self.ledger, self.outputs, self.protected)
        self.cases = [Case(source, name, partners.get(source.name)) for source, name in zip(sources, names)]

    def _entry(self, case: Case) -> Entry | None:
        record = self.ledger.records.get(case.name)
        return record.entries.get(self.job) if record else None

    def _current(self, case: Case) -> Entry | None:
        """The case's entry, if it is from this input with these settings and its files are as they were written."""
        entry = self._entry(case)
        return entry if entry and entry.key == case.key and self.ledger.intact(entry) else None

    def _done(self, case: Case) -> Entry | None:
        entry = self._current(case)
        return entry if entry and self.outputs <= set(entry.outputs) else None

    def pending(self, settings: Any) -> list[Case]:
        """The cases that are missing or stale under `settings`, which is anything that JSON can hold."""
        for case in self.cases:
            inputs = [source.fingerprint() for source in (case.source, case.region) if source]
            case.key = hashlib.sha256(json.dumps([__version__, settings, inputs], sort_keys=True).encode()).hexdigest()
        return [case for case in self.cases if not self._done(case)]

    @contextmanager
    def running(self, share: Sequence[Case], run: Mapping[str, Any], lead: bool = True) -> Iterator[None]:
        """Around the work on `share`. The `lead` process records the `run`, and writes the summary however it ends."""
        if lead:
            if not self.ledger.records:  # then these are someone else's
                self.ledger.set_aside([SUMMARY, REPORT])
            record_run(
                self.ledger, {"job": self.job, "inputs": len(self.cases), "outputs": sorted(self.outputs), **run}
            )
            for case in self.cases:
                if (entry := self._done(case)) and entry.row["input"] != case.source.label:  # it has been moved
                    self._store(case, replace(entry, row=entry.row | self._row(case, "ok")))
            if (self.folder / SUMMARY).exists():  # a kill must not leave it vouching for what is being replaced
                self._summarise()
        quiet = 0.1 if sys.stderr.isatty() else 10
        self._progress = tqdm(
            total=len(share), desc=self.job, unit="case", mininterval=quiet, disable=not (lead and share)
        )
        try:
            with self._progress:
                yield
        finally:
            if lead:
                self.ledger = Ledger(self.folder)  # with the other ranks' records
                self._summarise()
        if lead:
            done = sum(row["status"] == "ok" for row in self.rows)
            index = self.folder / (REPORT if "measurements" in self.outputs else SUMMARY)
            logger.info("%d of %d done; see %s", done, len(self.cases), index)

    def _row(self, case: Case, status: str, message: str = "") -> Row:
        return {"input": case.source.label, "status": status, "message": message, "name": case.name}

    def _store(self, case: Case, entry: Entry) -> None:
        record = self.ledger.records.get(case.name)
        entries = (record.entries if record else {}) | {self.job: entry}
        if record is None or self.job == next(iter(entries)):  # else it measures the mask of that record's image
            record = Record(owner(case.source), str(identity(case.source.paths[0])), case.source.fingerprint())
        record.entries = entries
        self.ledger.records[case.name] = record
        self.ledger.save(case.name)

    def _withdraw(self, case: Case) -> None:
        """Sets the case's outputs aside; with a mask go its measurements."""
        record = self.ledger.records.get(case.name)
        for job in [job for job in (record.entries if record else ()) if self.job in (job, "segment")]:
            files = self.ledger.records[case.name].entries.pop(job).files
            files = {file: state for file, state in files.items() if identity(self.folder / file) not in self.protected}
            changed = {file for file, state in files.items() if self.ledger.state(file) != state}
            with self._lock:
                moved = self.ledger.set_aside(files)
            for file, path in moved.items():
                if file in changed:
                    logger.warning("%s was changed after it was written, and is kept as %s", file, path)
                else:
                    case.superseded[file] = path

    def begin(self, case: Case) -> None:
        """Before a case's first file is written."""
        if self._current(case) is None:
            self._withdraw(case)
            self._store(case, Entry(self._row(case, "failed", NOT_DONE)))  # claims the name

    def succeed(self, case: Case, files: Sequence[Path], figures: Mapping[str, Any]) -> None:
        entry = self._entry(case)
        before = entry if entry and entry.key == case.key else Entry({})  # the same run, with other outputs
        kinds = {split_name(file)[0].rsplit("_", 1)[-1]: file.name for file in files}
        row = before.row | self._row(case, "ok") | {kind: kinds[kind] for kind in ("mask", "overlay") if kind in kinds}
        row |= {
            **figures,
            **({"roi" if self.job == "segment" else "regions": case.region.label} if case.region else {}),
        }
        states = before.files | {file.name: self.ledger.state(file.name) for file in files}
        self._store(case, Entry(row, case.key, sorted(self.outputs | set(before.outputs)), states))
        for path in (path for file, path in case.superseded.items() if file in states):
            with self._lock, suppress(OSError):  # its folder may hold others
                path.unlink()
                path.parent.rmdir()
                path.parent.parent.rmdir()
        self._progress.update()

    @contextmanager
    def attempt(self, case: Case) -> Iterator[None]:
        """Any error within fails this case alone."""
        try:
            yield
        except Exception as error:
            logger.debug("%s failed", case.source.label, exc_info=True)
            message = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            message = " ".join(message.splitlines())
            message = message if message.startswith(case.source.label) else f"{case.source.label}: {message}"
            case.failure = message
            with suppress(InputError):  # the disk may be full
                self._withdraw(case)
                message += f"; its earlier outputs are in {LEDGER}/stale" * bool(case.superseded)
                self._store(case, Entry(self._row(case, "failed", message)))
            self._progress.update()

    def _outcome(self, case: Case) -> Row:
        entry = self._entry(case)
        if entry and entry.row["message"] != NOT_DONE and (not entry.key or self._done(case)):
            record = self.ledger.records[case.name]
            return row_of(record) | {column: entry.row[column] for column in ("status", "message")}
        return self._row(case, "failed", case.failure)

    def _summarise(self) -> None:
        self.rows = [self._outcome(case) for case in self.cases]
        ours, records = {case.name for case in self.cases}, self.ledger.records.items()
        earlier = [row_of(record) for name, record in records if name not in ours and still_stands(record, self.ledger)]
        write_summary(self.folder, [*earlier, *self.rows], "measurements" in self.outputs)

    def masks(self) -> dict[str, Path]:
        """After the run, the mask of each case that succeeded."""
        return {row["name"]: (self.folder / row["mask"]).absolute() for row in self.rows if "mask" in row}

    def check(self) -> None:
        """After the run, raises if any case failed."""
        failures = [row["message"] for row in self.rows if row["status"] != "ok"]
        raise_failures(failures, len(self.rows), self.folder / SUMMARY)
