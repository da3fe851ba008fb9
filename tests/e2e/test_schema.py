"""The schema: who makes it, and which versions are accepted."""
from harness.postgres import BIN, Database
from harness.programs import run
from harness.waiting import until


def test_a_schema_newer_than_the_program_is_refused(system, cloud, queue):
    system.configure_on(cloud)
    queue.rows("INSERT INTO gpuscale.migrations VALUES (9999)")
    for command in "run", "plan", "status":
        assert "upgrade gpuscale" in system.cli(command, status=1).stderr


def test_an_administrator_can_apply_the_schema_for_a_role_that_may_not(system, cloud, postgres):
    name = f"{system.database.name}_locked"
    postgres.administer(f"CREATE DATABASE {name}")
    system.database = Database(postgres, name)
    system.configure_on(cloud)
    assert "gpuscale schema" in system.cli("run", status=1).stderr
    assert "gpuscale schema" in system.cli("check", "--online", status=1).stdout

    for _ in "once", "and again":
        run(BIN / "psql", "-v", "ON_ERROR_STOP=1", system.database.url_for("postgres"),
            input=system.cli("schema").stdout)
    system.start()
    system.submit()
    until(lambda: system.jobs("done"))
    system.database.close()


def test_a_database_that_cannot_hold_all_text_is_refused(system, cloud, postgres):
    postgres.administer("CREATE DATABASE latin OWNER owner ENCODING LATIN1 TEMPLATE template0")
    system.configure_on(cloud, top={"database": Database(postgres, "latin").url})
    assert "ENCODING UTF8" in system.cli("run", status=1).stderr
    assert "ENCODING UTF8" in system.cli("check", "--online", status=1).stdout


def test_the_client_role_can_submit_from_the_command_line(system, cloud, queue):
    system.configure_on(cloud, top={"database": queue.url_for("gpuscale_client")})
    assert system.cli("submit", "gpu").stdout == "1\n"
    assert "permission denied" in system.cli("jobs", status=1).stderr
