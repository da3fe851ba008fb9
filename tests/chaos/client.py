"""A user who submits bursts of jobs, and repeats each submit with its key until it is answered."""
import threading
import time

import psycopg

from harness.waiting import until


class Client:
    def __init__(self, site, dice):
        self.site = site
        self.dice = dice
        self.accepted = {}  # the job that each key was given

    def __enter__(self):
        self.stopping = threading.Event()
        self.thread = threading.Thread(target=self.submit_bursts, daemon=True)
        self.thread.start()

    def __exit__(self, *exception):
        self.stopping.set()
        self.thread.join()

    def submit_bursts(self):
        """The gaps let pools shrink, so that jobs keep arriving as machines are picked for release."""
        while not self.stopping.wait(self.dice.expovariate(1.5)):
            pool = self.dice.choice(list(self.site.clouds))
            burst = {f"job-{len(self.accepted) + number}": f"{self.dice.expovariate(1.5) % 4:.2f}"
                     for number in range(self.dice.randint(1, 6))}
            self.accepted.update(until(lambda: self.submit(pool, burst)))

    def submit(self, pool, burst):
        try:
            with psycopg.connect(self.site.url("gpuscale_client", self.site.client_relays),
                                 target_session_attrs="read-write", autocommit=True) as connection:
                return {key: connection.execute("SELECT gpuscale.submit(%s, %s, max_attempts => 100, key => %s)",
                                                (pool, seconds, key)).fetchone()[0] for key, seconds in burst.items()}
        except psycopg.OperationalError:
            time.sleep(0.1)
