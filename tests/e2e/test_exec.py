"""The exec provider: what a program is given, and what is made of its replies."""
import json
import os
import socket

import pytest

from clouds.generic import Generic
from harness.programs import ROOT
from harness.provider_driver import CLUSTER, INSTALLATION, ProviderDriver, Refusal
from harness.waiting import until

LABELS = {"gpuscale-cluster": CLUSTER, "gpuscale-installation": INSTALLATION, "gpuscale-pool": "gpu"}
MACHINE = {"id": "7", "name": "gpu-a", "state": "running", "labels": LABELS}


class Program:
    """Records its arguments and input, then runs the shell text that the test last gave."""

    def __init__(self, processes):
        self.processes = processes
        self.folder = processes.folder

    def driver(self, target=None, **options):
        script = f'cd {self.folder}; printf "%s\\n" "$@" > arguments; cat > input; . ./behaviour'
        provider = {"type": "exec", "command": ["sh", "-c", script, "program", "$HOME; *"], **options}
        return ProviderDriver(self.processes, provider, [target or {}])

    def does(self, script):
        (self.folder / "behaviour").write_text(script)

    def replies(self, reply):
        (self.folder / "reply").write_text(reply if isinstance(reply, str) else json.dumps(reply))
        self.does("cat reply")

    def given(self):
        return (self.folder / "arguments").read_text().splitlines(), json.loads((self.folder / "input").read_text())


@pytest.fixture
def program(processes):
    return Program(processes)


def test_create_is_given_the_whole_request_and_meets_no_shell(program):
    options = {"zone": "attic", "disks": [1, 2.5], "net": {"public": False}}
    driver = program.driver({"machine_type": "big", "spot": True, "options": options})
    program.replies({"id": "7"})

    assert driver.create("gpu-a", startup_script="echo \"é\" '$x'\n")["id"] == "7"

    assert program.given() == (["$HOME; *", "create"], {
        "version": 1, "name": "gpu-a", "labels": LABELS, "machine_type": "big", "spot": True,
        "startup_script": "echo \"é\" '$x'\n", "options": options})


def test_destroy_start_and_stop_are_given_id_and_name(program):
    driver = program.driver()
    program.replies({})
    for verb in "destroy", "start", "stop":
        driver.call(verb, id="7", name="gpu-a")
        assert program.given() == (["$HOME; *", verb], {"version": 1, "id": "7", "name": "gpu-a"})


def test_each_refusal_keeps_its_class_and_message(program):
    driver = program.driver()
    for error in "no_capacity", "quota", "throttled", "denied", "invalid", "unsupported":
        program.replies({"error": error, "message": "not\ntoday"})
        with pytest.raises(Refusal, match=f"^{error}: sh create: not today$"):
            driver.create("gpu-a")


def test_anything_else_is_an_unknown_outcome(program):
    driver = program.driver()
    for script, words in [
            ("""echo '{"error": "quota"}'; echo broken >&2; exit 3""", "exited with status 3: broken"),
            ("kill -9 $$", "SIGKILL"),
            ("true", "not valid JSON"),
            ("""echo 'hello {"id": "7"}'""", "not valid JSON"),
            ("echo '[]'", "not a JSON object"),
            ("""echo '{"id": 7}'""", 'no string "id"'),
            ("""echo '{"error": "sold_out"}'""", 'no error "sold_out"'),
            ("yes", "more than 32 MiB")]:
        program.does(script)
        with pytest.raises(Refusal, match=f"^unknown_outcome: .*{words}"):
            driver.create("gpu-a")


def test_a_program_that_hangs_is_ended(program):
    program.does("echo $$ > pid; exec sleep 600")
    driver = program.driver(timeout="300ms")

    def hangs():
        with pytest.raises(Refusal, match="^unknown_outcome: .*no answer within 300ms"):
            driver.create("gpu-a")
        return (program.folder / "pid").exists() and (program.folder / "pid").read_text()

    assert not os.path.exists(f"/proc/{int(until(hangs))}")


def test_a_program_that_is_not_there_has_created_nothing(program):
    with pytest.raises(Refusal, match="^invalid: cannot run /no/such/program"):
        program.driver(command=["/no/such/program"]).create("gpu-a")


def test_a_reply_saved_on_windows_reads_the_same(program):
    program.replies("\ufeff" + json.dumps({"machines": [MACHINE]}, indent=1).replace("\n", "\r\n"))
    assert [machine["name"] for machine in program.driver().list()] == ["gpu-a"]


def test_one_unreadable_machine_fails_the_listing(program):
    driver = program.driver()
    for change in {"id": 7}, {"id": ""}, {"name": None}, {"state": "RUNNING"}, {"labels": None}, {"labels": {}}:
        program.replies({"machines": [{**MACHINE, "id": "6", "name": "gpu-b"}, {**MACHINE, **change}]})
        with pytest.raises(Refusal, match="^unknown_outcome"):
            driver.list([{"name": "gpu-a", "id": "7"}])


def test_a_stranger_needs_no_labels(program):
    program.replies({"machines": [{"id": "1", "name": "mail", "state": "running"}, MACHINE]})
    assert [machine["name"] for machine in program.driver().list()] == ["gpu-a"]


def test_quotas_are_read_whole_or_not_at_all(program):
    driver = program.driver()
    program.replies({"quotas": [{"name": "gpus", "limit": 8, "used": 2.5}]})
    assert [(each["name"], each["limit"], each["used"]) for each in driver.call("quotas")["quotas"]] == [
        ("gpus", 8, 2.5)]

    program.replies({"error": "unsupported"})
    assert driver.call("quotas")["quotas"] == []

    for reply in {}, {"quotas": [{"name": "gpus", "used": 0}]}, {"quotas": [{"name": "gpus", "limit": -1, "used": 0}]}:
        program.replies(reply)
        with pytest.raises(Refusal, match="^unknown_outcome"):
            driver.call("quotas")


def test_a_program_is_not_trusted_to_be_idempotent_unless_it_is_said_to_be(program):
    assert not program.driver().call("describe")["idempotent"]
    assert program.driver(idempotent=True).call("describe")["idempotent"]


def test_a_cloud_behind_a_program_fills_its_quota(processes, tmp_path):
    with Generic(tmp_path) as cloud:
        cloud.quotas["gpus"] = 1
        driver = ProviderDriver(processes, cloud.provider(), [cloud.target()])
        machine = driver.create("gpu-a", startup_script=f"touch {tmp_path}/booted")
        until((tmp_path / "booted").exists)

        with pytest.raises(Refusal, match="^quota: "):
            driver.create("gpu-b")
        assert driver.call("quotas")["quotas"][0]["used"] == 1

        driver.destroy(machine)
        assert driver.list() == cloud.billing() == []


def test_the_desk_example_wakes_and_suspends_a_machine(processes, tmp_path):
    (tmp_path / "ssh").write_text(f'#!/bin/sh\necho "$@" | tee -a {tmp_path}/ssh-calls\n')
    (tmp_path / "ssh").chmod(0o755)
    desk = {"name": "desk", "borrowed": True}
    with socket.socket(type=socket.SOCK_DGRAM) as card, socket.socket() as sshd:
        card.bind(("127.0.0.1", 0))
        card.settimeout(60)
        sshd.bind(("127.0.0.1", 0))
        command = [ROOT / "examples/desk.py", "--host=127.0.0.1", "--mac=00-00-5E-00-53-01", "--broadcast=127.0.0.1",
                   f"--wake-port={card.getsockname()[1]}", f"--ssh-port={sshd.getsockname()[1]}"]
        driver = ProviderDriver(processes, {"type": "exec", "command": command}, [{"instances": ["desk"]}],
                                env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
        assert [(each["name"], each["state"]) for each in driver.list()] == [("desk", "stopped")]
        driver.stop(desk)

        driver.start(desk)
        assert card.recv(200).hex() == "ff" * 6 + "00005e005301" * 16
        sshd.listen()
        assert driver.list()[0]["state"] == "running"

        driver.stop(desk)
    [call] = (tmp_path / "ssh-calls").read_text().splitlines()
    assert call.endswith("127.0.0.1 sudo -n systemctl suspend")
    with pytest.raises(Refusal, match="^invalid"):
        driver.destroy(desk)
