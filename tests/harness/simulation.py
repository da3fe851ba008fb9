"""Runs `gpuscale simulate`, and reads what it wrote."""
import csv
import json
from typing import NamedTuple

from harness import libconfig
from harness.programs import GPUSCALE, ROOT, run

SAMPLE = ROOT / "examples/trace.csv"


class Span(NamedTuple):
    start: float
    end: float


class Replay:
    """The first run's figures, and the log: `machines` by name, and `jobs` and their `hosts` by row."""

    def __init__(self, document, log):
        self.document, self.figures = document, document["runs"][0]
        self.log = log.read_text()
        rows = [(row, Span(float(row["start_s"]), float(row["end_s"]))) for row in csv.DictReader(self.log.split())]
        jobs = sorted((int(row["job"]), row["machine"], span) for row, span in rows if row["kind"] == "job")
        self.machines = {row["machine"]: span for row, span in rows if row["kind"] == "machine"}
        self.rentals = sorted(self.machines.values())
        self.jobs = [span for _, _, span in jobs]
        self.hosts = [machine for _, machine, _ in jobs]

    def rented_at(self, moment):
        return sum(start <= moment < end for start, end in self.rentals)


class Simulator:
    def __init__(self, folder):
        self.folder = folder

    def trace(self, jobs):
        """From rows of (submit_s, duration_s[, slots]), or the bytes of a file, or its path."""
        if isinstance(jobs, list):
            jobs = "".join(["submit_s,duration_s,slots\n", *(",".join(map(str, job)) + "\n" for job in jobs)]).encode()
        if isinstance(jobs, bytes):
            (self.folder / "trace.csv").write_bytes(jobs)
            return self.folder / "trace.csv"
        return jobs

    def config(self, *pools, provider=None, **top):
        """The flags for a file with these pools on provider "cloud"."""
        path = self.folder / "simulated.conf"
        path.write_text(libconfig.settings({
            "cluster": "test", "database": "env:UNSET", **top,
            "providers": [{"name": "cloud", "type": "exec", "command": "false", **(provider or {})}],
            "pools": [{"name": "gpu", "max": 20, "targets": [{"provider": "cloud", "price": 1}], **pool}
                      for pool in pools]}))
        return "-c", path

    def run(self, jobs, *flags, status=0, **settings):
        changes = [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]
        source = ["--trace", self.trace(jobs)] if jobs is not None else []
        return run(GPUSCALE, "simulate", *source, *changes, *flags, status=status, timeout=600)

    def replay(self, jobs, *flags, **settings):
        log = self.folder / "log.csv"
        return Replay(json.loads(self.run(jobs, "--json", "--log", log, *flags, **settings).stdout), log)

    def refusal(self, jobs, *flags, status=1, **settings):
        return self.run(jobs, *flags, status=status, **settings).stderr
