"""What the real servers share: an unprivileged user, a folder, a certificate, and an end."""
import contextlib
import os
import shutil
import signal
import subprocess

from harness.postgres import UNPRIVILEGED, unprivileged_folder
from harness.programs import Processes
from harness.waiting import until


class Server(contextlib.AbstractContextManager):
    """A subclass has launch(), which returns the server's process, and answers(). With `tls`, `ca_file` is a
    self-signed certificate for 127.0.0.1 and `key_file` its key."""

    def __init__(self, tls=False):
        self.folder = unprivileged_folder()
        self.processes = Processes(self.folder)
        self.ca_file = self.key_file = None
        if tls:
            self.ca_file, self.key_file = self.folder / "certificate.pem", self.folder / "key.pem"
            subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
                            "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-out", self.ca_file,
                            "-keyout", self.key_file], check=True, capture_output=True, **UNPRIVILEGED)

    def __enter__(self):
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            self.start()
            on_failure.pop_all()
        return self

    def __exit__(self, *exception):
        try:
            self.processes.__exit__(*exception)
        finally:
            shutil.rmtree(self.folder)

    def spawn(self, *argv, env=None):
        return self.processes.start(*argv, env=env, cwd=self.folder, **UNPRIVILEGED)

    def start(self):
        self.process = self.launch()
        until(lambda: self.process.poll() is not None or self.answers(), timeout=300, what=type(self).__name__)
        assert self.process.poll() is None, self.process.output()

    def stop(self):
        self.process.stop()

    @contextlib.contextmanager
    def frozen(self):
        """Connections are accepted, and nothing is answered."""
        os.killpg(self.process.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.killpg(self.process.pid, signal.SIGCONT)
