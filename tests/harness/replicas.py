"""A primary and its synchronous standby, which swap roles at each promotion."""
import contextlib
import shutil
import signal

import psycopg

from harness.postgres import Postgres
from harness.waiting import until

SETTINGS = {"shared_buffers": "16MB", "max_connections": 100, "wal_keep_size": "64MB",
            "wal_retrieve_retry_interval": "100ms"}


def ask(server, sql):
    with psycopg.connect(f"postgresql://postgres@127.0.0.1:{server.port}/postgres", autocommit=True) as admin:
        return admin.execute(sql).fetchone()[0]


def crash(server):
    """Every process exits at once, and the next start recovers from the log."""
    server.process.send_signal(signal.SIGQUIT)
    server.process.wait()


class Replicas(contextlib.AbstractContextManager):
    def __enter__(self):
        self.primary, self.standby = Postgres(**SETTINGS).__enter__(), Postgres(**SETTINGS)
        self.ports = [self.primary.port, self.standby.port]
        self.name = self.primary.create_database().name
        self.primary.administer("ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()")
        self.clone()
        return self

    def __exit__(self, *exception):
        for server in self.primary, self.standby:
            crash(server)
            shutil.rmtree(server.folder)

    def url(self, role, ports=None):
        return f"postgresql://{role}@{','.join(f'127.0.0.1:{port}' for port in ports or self.ports)}/{self.name}"

    def connect(self, role="owner"):
        return psycopg.connect(self.url(role), target_session_attrs="read-write", autocommit=True)

    def rows(self, sql):
        with self.connect() as connection:
            return connection.execute(sql).fetchall()

    def clone(self):
        shutil.rmtree(self.standby.folder / "data", ignore_errors=True)
        self.standby.tool("pg_basebackup", "-h", "127.0.0.1", "-p", str(self.primary.port), "-U", "postgres",
                          "-D", "data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest")
        self.standby.start()
        until(lambda: ask(self.primary, "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'"))

    def promote(self):
        crash(self.primary)
        assert ask(self.standby, "SELECT pg_promote()")
        self.primary, self.standby = self.standby, self.primary
        self.clone()
