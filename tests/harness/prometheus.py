"""A real Prometheus on loopback, which scrapes whatever the test puts in `metrics`."""
import http.server
import json
import threading

from harness.server import Server
from harness.waiting import free_port

# bcrypt of "hunter2", at the lowest cost
PASSWORD, PASSWORD_HASH = "hunter2", "$2b$04$PhBwAJ5UWHXaXLAV0ntuV.Z.TvQSehyp8UO8iBsCs9bO/EGne0XiG"


class Exporter(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write("".join(f"{series} {value}\n" for series, value in self.server.owner.metrics.items()).encode())

    def log_message(self, *arguments):
        pass


class Prometheus(Server):
    """With `tls` it also wants the user "gpuscale" and PASSWORD."""

    def __init__(self, tls=False):
        super().__init__(tls)
        self.metrics = {}
        self.port = free_port()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.exporter = http.server.HTTPServer(("127.0.0.1", 0), Exporter)
        self.exporter.owner = self
        threading.Thread(target=self.exporter.serve_forever, daemon=True).start()

    def __exit__(self, *exception):
        self.exporter.shutdown()
        self.exporter.server_close()
        super().__exit__(*exception)

    def launch(self):
        (self.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [{
            "job_name": "app", "scrape_interval": "1s",
            "static_configs": [{"targets": [f"127.0.0.1:{self.exporter.server_port}"]}]}]}))
        (self.folder / "web.yml").write_text(json.dumps({
            "tls_server_config": {"cert_file": str(self.ca_file), "key_file": str(self.key_file)},
            "basic_auth_users": {"gpuscale": PASSWORD_HASH}} if self.ca_file else {}))
        return self.spawn("prometheus", "--config.file=prometheus.yml", "--web.config.file=web.yml",
                          "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{self.port}")

    def answers(self):
        return "ready to receive web requests" in self.process.output()

    def demand(self, query, **options):
        login = {"user": "gpuscale", "password": PASSWORD, "ca_file": self.ca_file} if self.ca_file else {}
        return {"type": "prometheus", "url": self.url, "query": query, **login, **options}
