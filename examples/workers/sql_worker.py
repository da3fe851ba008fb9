"""A worker of one slot on the SQL interface alone. Run it under something that restarts it after an error."""
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import psycopg


def work(payload: dict[str, str]) -> object:
    return payload["text"].upper()


def call(sql: str, *arguments: object) -> tuple[Any, ...]:
    return database.execute(f"SELECT * FROM gpuscale.{sql}", arguments).fetchone() or ()


def run(attempt: object, payload: dict[str, str]) -> None:
    running = ThreadPoolExecutor(1).submit(lambda: json.dumps(work(payload), allow_nan=False))
    while not wait([running], timeout=1).done:
        call("heartbeat(%s, 1, %s)", listener, [attempt])
    error = running.exception()
    call("finish(%s, %s, %s, %s)", attempt, not error, None if error else running.result(), error and repr(error))


# Prepared statements would not survive a transaction pooler.
database = psycopg.connect(os.environ["GPUSCALE_DATABASE"], autocommit=True, prepare_threshold=None)
instruction = "expired"
while instruction == "expired":
    [listener] = call("register(%s, %s)", os.environ["GPUSCALE_POOL"], os.environ.get("GPUSCALE_MACHINE"))
    while (instruction := call("heartbeat(%s)", listener)[0]) == "work":
        if job := call("claim(%s)", listener):
            run(attempt=job[1], payload=job[2])
        else:
            time.sleep(0.25)
call("leave(%s)", listener)
