"""The `redis` source, against a real Redis whose keys are laid out here. tests/interop has the real libraries."""
import datetime
import json
import time

import pytest

from harness.demand_driver import DemandDriver
from harness.redis_server import Redis
from harness.waiting import until

PASSWORD = "hunter2 %s/@#"


@pytest.fixture(scope="module")
def server():
    with Redis() as started:
        yield started


@pytest.fixture(scope="module")
def guarded():
    with Redis(password=PASSWORD, tls=True) as started:
        started.client.rpush("gpu", "a", "b")
        yield started


@pytest.fixture
def keys(server):
    server.client.flushall()
    return server.client


@pytest.fixture
def reading(processes, server, keys):
    return lambda env=None, **options: DemandDriver(processes, server.demand(**options), env=env)


def task(due_in=None, body=""):
    zone = datetime.timezone(datetime.timedelta(hours=-7))
    eta = due_in and datetime.datetime.fromtimestamp(time.time() + due_in, zone).isoformat()
    return {"body": body, "headers": {"eta": eta}}


def fetched(keys, *tasks, queue="gpu", key="unacked"):
    first = keys.hlen(key)
    keys.hset(key, mapping={first + n: json.dumps([message, "", queue]) for n, message in enumerate(tasks)})


def test_lists_add_up_whatever_their_names(reading, keys):
    odd = "résumé %s\r\nFLUSHALL"
    driver = reading(queues=["gpu", odd])
    assert driver.counts() == (0, 0)
    keys.rpush("gpu", 1, 2, 3)
    keys.rpush(odd, 1, 2)
    keys.rpush("other", 1)
    assert driver.counts() == (5, 0)


def test_a_key_that_is_no_list_is_unknown(reading, keys):
    keys.set("gpu", 1)
    assert "queue gpu: Redis says: WRONGTYPE" in reading().failure()


def test_the_database_number_is_followed(reading, server, keys):
    keys.rpush("gpu", 1)
    keys.move("gpu", 3)
    assert reading(url=f"{server.url}/3").counts() == (1, 0)
    assert reading(url=f"{server.url}/").counts() == (0, 0)
    assert "DB index is out of range" in reading(url=f"{server.url}/99").failure()


def test_tls_and_a_password(processes, guarded, tmp_path):
    (tmp_path / "password").write_text(f"\ufeff{PASSWORD}\r\n")
    bare = f"rediss://127.0.0.1:{guarded.port}"
    for options in {}, {"url": guarded.broker_url}, {"url": bare, "password": "file:password"}:
        assert DemandDriver(processes, guarded.demand(**options)).counts() == (2, 0)


def test_a_server_that_is_not_trusted_or_does_not_trust_us_is_unknown(processes, guarded):
    for cause, options in [
        ("certificate", {"ca_file": None}),
        ("certificate", {"url": guarded.url.replace("127.0.0.1", "localhost")}),
        ("use rediss://", {"url": guarded.url.replace("rediss", "redis"), "ca_file": None}),
        ("NOAUTH", {"url": f"rediss://127.0.0.1:{guarded.port}"}),
        ("WRONGPASS", {"password": "hunter2"}),
    ]:
        message = DemandDriver(processes, guarded.demand(**options)).failure()
        assert cause in message and "hunter2" not in message


def test_a_server_without_auth_does_not_get_the_password_quoted(processes):
    with Redis("--rename-command", "AUTH", "") as server:
        message = DemandDriver(processes, server.demand(password="hunter2")).failure()
    assert message == "Redis does not allow AUTH or SELECT"


@pytest.mark.parametrize("flavor", ["list", "celery", "rq", "bullmq"])
def test_a_user_that_may_only_read_is_enough(reading, server, keys, flavor):
    keys.execute_command("ACL SETUSER gpuscale on >secret ~* +@read +multi +exec +select")
    url = f"redis://gpuscale:secret@127.0.0.1:{server.port}/1"
    assert reading(url="env:BROKER", flavor=flavor, env={"BROKER": url}).counts() == (0, 0)


def test_a_server_that_hangs_or_stops_is_unknown_until_it_is_back(processes):
    with Redis() as server:
        driver = DemandDriver(processes, server.demand(timeout="500ms"))
        with server.frozen():
            assert "no answer within the timeout" in driver.failure()
        server.stop()
        assert driver.attempt()["error"] == "unreachable"
        server.start()
        server.client.rpush("gpu", 1)
        assert until(driver.counts) == (1, 0)


@pytest.mark.parametrize("options, cause", [
    ({"url": "127.0.0.1:9"}, "must start with redis://"),
    ({"url": "redis://:hunter2/x@127.0.0.1:9"}, "must be percent-encoded"),
    ({"url": "redis://127.0.0.1:9/gpu"}, "DATABASE_NUMBER"),
    ({"url": "redis://127.0.0.1:9?db=2"}, "DATABASE_NUMBER"),
    ({"ca_file": "ca.pem"}, "ca_file needs"),
    ({"separator": ":"}, 'need flavor = "celery"'),
    ({"flavor": "rq", "prefix": "app"}, "prefix needs"),
    ({"queues": ["gpu", "gpu"]}, "listed twice"),
    ({"queues": [f"q{n}" for n in range(101)]}, "at most 100"),
])
def test_a_mistake_is_refused_offline(reading, options, cause):
    problems = reading(**options).problems()
    assert cause in problems and "hunter2" not in problems


@pytest.mark.parametrize("flavor", ["celery", "rq", "bullmq"])
def test_a_misspelt_queue_is_pointed_out(reading, flavor):
    assert reading(flavor=flavor, queues="gpuu").read()["note"] == "queue gpuu has not been used yet"


def test_celery_counts_every_priority_and_only_its_own_fetched_tasks(reading, keys):
    for name in "gpu", "gpu\x06\x163", "gpu\x06\x166", "gpu\x06\x169", "cpu":
        keys.lpush(name, json.dumps(task()), "not JSON")
    fetched(keys, *[task()] * 700, task(due_in=-60))
    fetched(keys, *[task()] * 300, queue="cpu")
    found = reading(flavor="celery").read()
    assert (found["waiting"], found["running"], found["prefetched"], found["note"]) == (8, 701, True, None)


def test_celery_tasks_that_are_not_due_are_left_out_wherever_they_are(reading, keys):
    fetched(keys, *[task(due_in=3600)] * 20)
    keys.lpush("gpu", *[json.dumps(task())] * 3)
    keys.rpush("gpu", *[json.dumps(task(due_in=3600))] * 100)
    found = reading(flavor="celery").read()
    assert (found["waiting"], found["running"], found["note"]) == (3, 0, "120 jobs not due yet")


def test_celery_tasks_beyond_what_can_be_inspected_count_as_running(reading, keys):
    fetched(keys, *[task(body="x" * 100_000)] * 300, queue="cpu")
    found = reading(flavor="celery").read()
    assert 100 < found["running"] < 300
    assert f"{found['running']} fetched tasks counted unseen" in found["note"]


def test_rq_counts_jobs_that_are_due_and_not_those_that_were_abandoned(reading, keys):
    now = time.time()
    keys.rpush("rq:queue:gpu", "a", "b")
    keys.zadd("rq:scheduled:gpu", {"due": now - 5, "later": now + 3600})
    keys.rpush("rq:queue:gpu:intermediate", "taken")
    keys.zadd("rq:wip:gpu", {"running": now + 3600, "endless": "+inf", "abandoned": now - 5})
    assert reading(flavor="rq").counts() == (3, 3)


def test_bullmq_counts_jobs_that_are_due_unless_it_is_paused(reading, keys):
    now_ms = int(time.time() * 1000)
    keys.lpush("{app}:gpu:wait", "0:0", "1", "2")
    keys.zadd("{app}:gpu:prioritized", {"3": 1})
    keys.zadd("{app}:gpu:delayed", {"4": now_ms * 4096 + 4095, "5": (now_ms + 3_600_000) * 4096})
    keys.lpush("{app}:gpu:active", "6")
    driver = reading(flavor="bullmq", prefix="{app}")
    assert driver.counts() == (4, 1)
    keys.hset("{app}:gpu:meta", "paused", 1)
    found = driver.read()
    assert (found["waiting"], found["running"], found["note"]) == (0, 1, "queue gpu is paused")
