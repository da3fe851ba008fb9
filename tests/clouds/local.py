"""This host, seen through the interface of a stand-in cloud. It asks the kernel, never the provider."""
import contextlib
import os
import signal
from pathlib import Path


class Local(contextlib.AbstractContextManager):
    def __init__(self, folder):
        self.directory = folder / "machines"
        self.env = {"HOST_UNDER_TEST": str(self.directory)}

    def __exit__(self, *exception):
        self.power_off()

    def provider(self, **options):
        return {"type": "local", "directory": self.directory, **options}

    def target(self, **options):
        return options

    def pids(self):
        """Maps each process on a machine that was created under `env` to that machine's name."""
        found = {}
        for path in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                variables = dict(each.partition("=")[::2] for each in os.fsdecode(path.read_bytes()).split("\0"))
                if variables.items() >= self.env.items() and "GPUSCALE_MACHINE" in variables:
                    found[int(path.parent.name)] = variables["GPUSCALE_MACHINE"]
        return found

    def billing(self):
        return sorted(set(self.pids().values()))

    def leftovers(self):
        return list(self.directory.glob("*/*/script"))

    def power_off(self):
        while pids := self.pids():
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
