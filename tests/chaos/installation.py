"""A whole installation: three controllers, two databases, four clouds with a pool each, and a GPU under a desk."""
import contextlib
import os
import re
import shlex
from pathlib import Path

import psycopg

from chaos.journal import Journal
from chaos.witnesses import WITNESSES
from harness import libconfig
from harness.programs import GPUSCALE, WORKER
from harness.relay import Relay

MAX = 4
LEASE = 1
# Faults last seconds. They outlast `lease` and `listener_timeout`, but not `settle` or `lost_after`, past which the
# promises make exceptions.
TOP = {"cluster": "chaos", "interval": "200ms", "lease": f"{LEASE}s"}
PROVIDER = {"refresh": "1s", "timeout": "2s", "settle": "8s", "rest": "300ms"}
POOL = {"max": MAX, "idle_grace": "300ms", "listener_timeout": "3s", "lost_after": "15s", "boot_timeout": "15s"}


def footprint(process):
    """Resident KiB and open files."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+)", status)[1]), len(os.listdir(f"/proc/{process.pid}/fd"))


class Controller:
    """It has a network of its own to the databases."""

    def __init__(self, site, name):
        self.site = site
        self.relays = site.network()
        self.path = site.processes.folder / f"{name}.conf"
        self.path.write_text(site.configuration(site.url("owner", self.relays)))
        self.start()

    def start(self):
        self.process = self.site.processes.start(GPUSCALE, "run", "-c", self.path, env=self.site.env)


class Site(contextlib.ExitStack):
    def __init__(self, replicas, processes):
        super().__init__()
        self.replicas = replicas
        self.processes = processes
        self.journal = Journal(processes.folder / "journal")
        self.clouds = {name: self.enter_context(kind(processes.folder, self.journal))
                       for name, kind in WITNESSES.items()}
        self.env = {name: value for cloud in self.clouds.values() for name, value in cloud.env.items()}
        self.worker_relays, self.client_relays = self.network(), self.network()
        self.worker = [str(WORKER), "--database", self.url("gpuscale_worker", self.worker_relays),
                       "--exec", self.journal.job_command()]
        self.controllers = [Controller(self, name) for name in ("veteran", "second", "third")]
        self.veteran = self.controllers[0]  # never killed, so that whatever it leaks adds up
        self.desk = processes.start(*self.worker, "--pool", "exec")

    def __exit__(self, *exception):
        self.processes.end([self.desk] + [controller.process for controller in self.controllers])
        return super().__exit__(*exception)

    def network(self):
        return [self.enter_context(Relay(port)) for port in self.replicas.ports]

    def url(self, role, relays):
        return self.replicas.url(role, [relay.port for relay in relays])

    def configuration(self, database):
        script = f"#!/bin/sh\nexec {shlex.join(self.worker)} " \
                 "--pool {{pool}} --machine {{machine}} --slots {{slots}}\n"
        return libconfig.settings({
            **TOP, "database": database,
            "providers": [{"name": name, **cloud.provider(**PROVIDER)} for name, cloud in self.clouds.items()],
            "pools": [{"name": name, **POOL, "startup_script": script,
                       "targets": [{"provider": name, **cloud.target(slots=1 + number % 2)}]}
                      for number, (name, cloud) in enumerate(self.clouds.items())]})

    def leader(self):
        """The last to be elected; None if it is dead, or the database does not say."""
        with contextlib.suppress(psycopg.Error):
            (name,), = self.replicas.rows("SELECT leader FROM gpuscale.installation")
            return next((each for each in self.controllers if str(name).endswith(f":{each.process.pid}")), None)
