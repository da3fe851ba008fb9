"""A client of the server that `listen` starts."""
import http.client
import json
import re
import socket

from harness.waiting import until

ANY_PORT = {"listen": "127.0.0.1:0"}


class Site:
    def __init__(self, controller):
        self.port = int(until(lambda: re.search(r"dashboard is at http://\S+:(\d+)/", controller.output()))[1])
        self.url = f"http://127.0.0.1:{self.port}/"

    def get(self, path, method="GET", **headers):
        """The response, with its body as `text`."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request(method, path, headers=headers)
        with connection.getresponse() as response:
            response.text = response.read().decode()
        return response

    def json(self, path):
        response = self.get(path)
        assert response.status == 200, response.text
        return json.loads(response.text)

    def metrics(self):
        """Values by series, spelled as on the page."""
        samples = [line.rsplit(" ", 1) for line in self.get("/metrics").text.split("\n")[:-1] if line[0] != "#"]
        assert len(dict(samples)) == len(samples), "a series is there twice"
        return {series: float(value) for series, value in samples}

    def connect(self, sent=b""):
        client = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        client.sendall(sent)
        return client
