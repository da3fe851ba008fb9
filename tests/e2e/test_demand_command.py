"""The `command` source."""
import os

import pytest

from harness.demand_driver import DemandDriver


def running(processes, *command, **options):
    return DemandDriver(processes, {"type": "command", "command": command, **options})


@pytest.fixture
def printing(processes, tmp_path):
    """Gives a driver whose program now prints these bytes."""
    driver = running(processes, "cat", tmp_path / "output")

    def prepare(output):
        (tmp_path / "output").write_bytes(output)
        return driver
    return prepare


def test_the_numbers_are_read_however_they_are_laid_out(printing):
    for output in b"7 2", b"7\n2\n", b"\xef\xbb\xbf  7\t2 \r\n", b"6.2 2.0", b'{"running": 2,\r\n "waiting": 7}\n':
        assert printing(output).counts() == (7, 2), output
    assert printing(b"7\n").counts() == (7, 0)
    assert printing(b"0\n").counts() == (0, 0)


def test_an_object_may_tell_more(printing):
    reading = printing(b'{"waiting": 5, "oldest_wait_seconds": 90, "capped": true}').read()
    assert (reading["waiting"], reading["oldest_wait_ms"], reading["capped"]) == (5, 90000, True)


def test_a_huge_count_is_capped(printing):
    reading = printing(b"1e30").read()
    assert (reading["waiting"], reading["capped"]) == (10**9, True)


def test_anything_else_is_unknown_and_is_not_quoted(printing):
    for output, cause in {
        b"\n": "it is empty", b"-1": "waiting is negative", b"nan": "waiting is not a finite number",
        b"1,000": "waiting is not a finite number", b"1 hunter2": "running is not a finite number",
        b"1 2 3": "not one number, two numbers", b"1" * 5000: "longer than 4096 bytes", b"1\0002": "its output",
        b'{"waiting": 1': "not valid JSON", b'{"running": 1}': "no member named waiting",
        b'{"waiting": null}': "waiting is null", b'{"waiting": "hunter2"}': "waiting is not a finite number",
        b'{"waiting": 0, "runing": 3}': '"runing" is not one of', b'{"waiting": 0, "capped": 1}': "capped is neither",
    }.items():
        message = printing(output).failure()
        assert cause in message and "hunter2" not in message, output


def test_a_program_that_fails_is_unknown_whatever_it_printed(processes):
    driver = running(processes, "sh", "-c", "echo 0; echo the broker is down >&2; exit 3")
    assert driver.failure() == "sh exited with status 3: the broker is down"


def test_a_missing_program_is_named(processes, tmp_path):
    assert f"cannot run {tmp_path}/./absent" in running(processes, "./absent").failure()


def test_a_program_that_hangs_is_ended(processes, tmp_path):
    driver = running(processes, "sh", "-c", 'echo $$ > "$0"; echo 0; exec sleep 600', tmp_path / "pid", timeout="1s")
    assert "no answer within 1s" in driver.failure()
    assert not os.path.exists(f"/proc/{int((tmp_path / 'pid').read_text())}")


def test_arguments_pass_through_no_shell(processes):
    assert running(processes, "expr", "length", "$(id) *;").counts() == (8, 0)
