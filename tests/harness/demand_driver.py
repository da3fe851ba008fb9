"""Reads a source of demand through its contract, with no controller. tests/tools/demand_driver.c is the other end."""
import json
import subprocess

from harness import libconfig
from harness.programs import BUILD

UNUSED_PROVIDER = {"type": "exec", "command": ["false"]}


class Unknown(Exception):
    def __init__(self, error, message):
        super().__init__(f"{error}: {message}")
        self.error = error
        self.message = message


class DemandDriver:
    """`demand` is a group of options. A source that borrows credentials gets a `provider`, which is named "cloud",
    and a `target` that is valid for it."""

    def __init__(self, processes, demand, provider=None, target=None, env=None,
                 database="postgresql://127.0.0.1:9/unused"):
        path = processes.folder / f"driver-{len(processes.started)}.conf"
        path.write_text(libconfig.settings({
            "cluster": "test", "database": database, "providers": [{**(provider or UNUSED_PROVIDER), "name": "cloud"}],
            "pools": [{"name": "gpu", "max": 10, "demand": {**demand, "provider": provider and "cloud"},
                       "targets": [{**(target or {}), "provider": "cloud"}]}]}))
        self.process = processes.start(BUILD / "tests/tools/demand_driver", path, env=env, text=True,
                                       stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def attempt(self):
        print(file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, self.process.output()
        return json.loads(line)

    def read(self):
        """The members of struct demand_reading. A failed reading raises Unknown."""
        reply = self.attempt()
        if "error" in reply:
            raise Unknown(**reply)
        return reply

    def counts(self):
        """(waiting, running), or None while they are unknown."""
        reply = self.attempt()
        return None if "error" in reply else (reply["waiting"], reply["running"])

    def failure(self):
        """The message of a reading that must fail."""
        reply = self.attempt()
        assert "error" in reply, reply
        return reply["message"]

    def problems(self):
        """What is wrong with a configuration that must be refused."""
        assert self.process.wait(60) == 1, self.process.output()
        return self.process.output()
