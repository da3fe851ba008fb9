"""The controller and its clients behind a real PgBouncer."""
from harness.pgbouncer import PgBouncer
from harness.waiting import until


def test_a_controller_refuses_a_transaction_pooler_and_the_other_commands_work_through_it(system, cloud, postgres):
    with PgBouncer(postgres, "owner") as pooler:
        system.configure_on(cloud, top={"database": system.database.url_for("owner", pooler.port)})
        assert "transaction pooler" in system.cli("run", status=1).stderr
        assert not system.database.value("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'")

        assert system.cli("submit", "gpu").stdout == "1\n"
        assert [action["kind"] for action in system.json("plan")["pools"][0]["actions"]] == ["launch"]
        assert system.status()["leader"] is None


def test_a_session_pooler_works_once_it_is_declared(system, cloud, postgres):
    with PgBouncer(postgres, "owner", mode="session", connections=10) as pooler:
        system.configure_on(cloud, top={"database": system.database.url_for("owner", pooler.port),
                                        "session_pooler": True})
        first, second = system.start(), system.start()
        first.kill()
        until(lambda: system.leader() is second)
        system.submit()
        until(lambda: system.jobs("done"))
        assert second.stop() == 0
