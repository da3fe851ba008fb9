"""Usage, and the commands of the built-in queue."""
import re

import pytest

from harness.programs import GPUSCALE, run


def test_every_command_has_help():
    commands = re.findall(r"^  (\w+) ", run(GPUSCALE, "--help").stdout, re.MULTILINE)
    assert {"run", "plan", "status", "events", "check", "submit", "jobs", "schema", "adopt"} <= set(commands)
    for command in commands:
        assert run(GPUSCALE, command, "--help").stdout.startswith(f"Usage: gpuscale {command} ")


@pytest.mark.parametrize("words, complaint", [
    (["staus"], "did you mean status?"),
    (["plan", "--jsno"], "did you mean --json?"),
    (["plan", "--waiting"], "--waiting needs a value"),
    (["plan", "--json=yes"], "--json takes no value"),
    (["status", "extra"], "takes only flags"),
    (["submit"], "takes POOL [PAYLOAD]"),
    (["demo", "-c", "gpuscale.conf"], "unknown flag -c"),
])
def test_wrong_usage_says_what_is_wrong(words, complaint):
    assert complaint in run(GPUSCALE, *words, status=64).stderr


def test_a_job_is_submitted_shown_and_cancelled(system, cloud):
    system.configure_on(cloud, target={"slots": 2})
    payload = '{"seed": 12345678901234567890, "text": "\'); DROP TABLE jobs; --\\u001b[2J"}'
    job = system.json("submit", "gpu", "-", "--slots", 2, "--priority=-5", "--key", "k", "--run-at", "2h",
                      input="\ufeff" + payload + "\r\n")["id"]
    assert system.cli("submit", "gpu", "--key", "k").stdout == f"{job}\n"

    shown, = system.json("jobs", "--state", "waiting")["jobs"]
    assert shown["payload"] == {"seed": 12345678901234567890, "text": "'); DROP TABLE jobs; --\x1b[2J"}
    assert (shown["slots"], shown["priority"]) == (2, -5) and shown["run_at"] > shown["submitted_at"]
    assert "\x1b" not in system.cli("jobs", job).stdout

    assert "state: cancelled" in system.cli("jobs", job, "--cancel").stdout
    assert "neither waits nor runs" in system.cli("jobs", job, "--cancel", status=1).stderr


def test_a_job_that_cannot_be_right_is_refused_and_one_that_cannot_run_is_warned_of(system, cloud, queue):
    system.configure_on(cloud)
    assert "did you mean gpu?" in system.cli("submit", "gup", status=1).stderr
    assert "json" in system.cli("submit", "gpu", "{not json", status=1).stderr
    assert "larger than" in system.cli("submit", "gpu", "-", input="1" * 2 ** 21, status=1).stderr
    assert "--slots must be" in system.cli("submit", "gpu", "--slots", 0, status=64).stderr
    assert system.jobs("waiting") == 0
    assert "no target with so many slots" in system.cli("submit", "gpu", "--slots", 4).stderr
