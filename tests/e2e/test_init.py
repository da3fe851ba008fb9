"""`gpuscale init`: whatever it writes is valid, and its scripts start a worker."""
import os
import re
import shlex

import pytest

from harness.programs import GPUSCALE, ROOT, WORKER, run
from harness.waiting import until

PROVIDERS = ["local", "aws", "aws-batch", "gcp", "paperspace", "exec"]
DEMANDS = ["queue", "sql", "celery-redis", "celery-rabbitmq", "rq", "bullmq", "redis", "rabbitmq", "sqs", "prometheus",
           "command"]
DATABASE = "postgresql://worker:secret@db/app"


def init(folder, *flags, status=0):
    return run(GPUSCALE, "init", *flags, cwd=folder, status=status)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_every_combination_is_short_and_valid(tmp_path, provider):
    for demand in DEMANDS:
        folder = tmp_path / demand
        folder.mkdir()
        said = init(folder, "--provider", provider, "--demand", demand).stdout
        variables = {name: "redis://host" for name in re.findall(r"\b[A-Z]+_[A-Z_]+\b", said)}

        assert run(GPUSCALE, "check", cwd=folder, env=variables).stderr == ""
        run("sh", "-n", folder / "start-worker.sh")
        for text in (path.read_text() for path in folder.iterdir()):
            assert len(text.splitlines()) <= 30 and not re.search("@[A-Z_]+@", text)


@pytest.mark.parametrize("flag, names", [("--provider", PROVIDERS), ("--demand", DEMANDS)])
def test_an_unknown_choice_is_answered_with_those_that_help_lists(tmp_path, flag, names):
    refusal = init(tmp_path, flag, "azure", status=64).stderr
    help_line = re.search(f"{flag} [A-Z]+ +(.*)", init(tmp_path, "--help").stdout)[1]

    assert f"{flag} must be {', '.join(names[:-1])} or {names[-1]}\n" in refusal
    assert re.split(", | or ", re.sub(r" \(.*?\)|\.$", "", help_line)) == names
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["gpuscale.conf", "start-worker.sh"])
def test_nothing_is_written_if_either_file_exists(tmp_path, name):
    (tmp_path / name).write_text("mine")

    assert f"{name} exists already" in init(tmp_path, status=1).stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "mine"}


def test_it_names_what_is_left_to_do_and_the_next_commands(tmp_path):
    (tmp_path / "ann's pool").mkdir()

    said = init(tmp_path, "--provider", "aws", "--demand", "celery-redis", "-c", "ann's pool/a.conf").stdout

    assert (tmp_path / "ann's pool/start-worker.sh").exists()
    assert "Replace the values" in said
    assert "environment: DATABASE_URL REDIS_URL WORKER_PACKAGE_URL WORKER_DATABASE_URL\n" in said
    assert [shlex.split(line, comments=True) for line in said.splitlines() if line.startswith("  ")] == [
        ["gpuscale", *words.split(), "-c", "ann's pool/a.conf"]
        for words in ("check --online", "plan --waiting gpu=2", "run", "status")]


def test_with_no_flags_the_commands_that_it_names_run_a_job(system, local):
    said = init(system.folder).stdout
    assert "Replace" not in said
    database = f"embedded:/var/tmp/gpuscale-trial-{os.geteuid()}"  # another user could not enter it
    assert database in system.path.read_text()
    system.path.write_text(system.path.read_text().replace(database, system.database.url)
                           .replace('type = "local";', f'type = "local"; directory = "{local.directory}";'))

    for words in map(str.split, re.findall("^  gpuscale (.*)#", said, re.MULTILINE)):
        system.start() if words == ["run"] else system.cli(*words)

    until(lambda: system.jobs("done") == 1)


class Image:
    """A machine without the worker. Its curl, apt-get and systemctl note their arguments, and apt-get installs it."""

    def __init__(self, folder):
        self.folder = folder
        self.bin = folder / "bin"
        self.bin.mkdir()
        for program in ("curl", "apt-get", "systemctl", "nvidia-smi"):
            (self.bin / program).write_text(f'#!/bin/sh\necho "{program} $*" >>{folder}/calls\n'
                                            f'[ "$1" != install ] || ln -s {WORKER} {self.bin}\n')
            (self.bin / program).chmod(0o755)
        for program in ("cat", "ln"):
            (self.bin / program).symlink_to(f"/bin/{program}")
        self.env = {"PATH": self.bin}

    def script(self, provider, database):
        init(self.folder, "--provider", provider)
        return self.filled(self.folder / "start-worker.sh", database)

    def filled(self, path, database):
        text = path.read_text().replace("/etc/gpuscale", str(self.folder))
        values = {"pool": "gpu", "machine": "gpu-1", "slots": "1", "env:WORKER_DATABASE_URL": shlex.quote(database),
                  "env:WORKER_PACKAGE_URL": "'http://127.0.0.1:9/worker.deb'"}
        return re.sub("{{(.*?)}}", lambda found: values[found[1]], text)

    def calls(self):
        return (self.folder / "calls").read_text().splitlines()

    def assert_service_is_set_up(self, database):
        settings = self.folder / "worker.env"
        assert settings.stat().st_mode & 0o777 == 0o600
        found, flags = run("sh", "-c", f'. {settings}; echo "$GPUSCALE_DATABASE $WORKER_FLAGS"').stdout.split(" ", 1)
        assert found == database and self.calls()[-1].endswith(" gpuscale-worker")
        run(WORKER, *shlex.split(flags), "--version")  # which comes after the flags have been read


def test_a_vms_script_installs_the_package_once_and_starts_its_service(tmp_path):
    image = Image(tmp_path)
    script = image.script("gcp", DATABASE)

    for _boot in range(2):
        run("/bin/bash", input=script, env=image.env)

    assert [call.split()[0] for call in image.calls()] == ["curl", "apt-get", "apt-get", "systemctl", "systemctl"]
    image.assert_service_is_set_up(DATABASE)


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/**/*start-worker.sh")), ids=lambda path: path.name)
def test_an_examples_script_starts_the_service(tmp_path, path):
    image = Image(tmp_path)
    for secret_store in (image.bin / "aws", image.bin / "gcloud"):
        secret_store.write_text(f"#!/bin/sh\necho {DATABASE}\n")
        secret_store.chmod(0o755)

    run("/bin/bash", input=image.filled(path, DATABASE), env=image.env)

    image.assert_service_is_set_up(DATABASE)


def test_a_containers_script_installs_the_package_and_becomes_a_listener(tmp_path, queue, processes):
    image = Image(tmp_path)
    job = queue.value("SELECT gpuscale.submit('gpu', '7')")

    processes.start("/bin/sh", "-c", image.script("aws-batch", queue.url), env={**image.env, "GPUSCALE_POOL": "gpu"})

    until(lambda: queue.value("SELECT result FROM gpuscale.job(%s)", job) == 7)
