"""A real PgBouncer in front of a test's Postgres."""
from harness.server import Server
from harness.waiting import accepts_connections, free_port


class PgBouncer(Server):
    """Every client logs in to Postgres as `user`."""

    def __init__(self, postgres, user, mode="transaction", connections=1):
        super().__init__()
        self.port = free_port()
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port} user={user}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\nauth_type = any\n"
            f"pool_mode = {mode}\ndefault_pool_size = {connections}\nmax_client_conn = 1000\nlog_connections = 0\n"
            "log_disconnections = 0\n")

    def launch(self):
        return self.spawn("/usr/sbin/pgbouncer", "pgbouncer.ini")

    def answers(self):
        return accepts_connections(self.port)
