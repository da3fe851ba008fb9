"""The real programs under faults, judged by the clouds' and the jobs' records and not by the controller's.

The seed fixes the dice for faults and jobs. Timing is the machine's, so no two runs are quite alike.
"""
import os
import random
import signal
import time
from collections import Counter

from chaos.client import Client
from chaos.faults import UPHEAVALS, Faults
from chaos.installation import MAX, Site, footprint
from chaos.witnesses import BYSTANDER
from harness.replicas import Replicas
from harness.waiting import until

SEED = int(os.environ.get("SEED", 1))
ROUNDS = int(os.environ.get("ROUNDS", 4))
FAULTS_PER_ROUND = 80
PAUSE = 0.35  # between faults, on average
MOST_GROWTH_KIB, MOST_GROWTH_IN_FILES = 1024, 4


def storm(faults, dice):
    began = faults.struck.total()
    upheavals = dict(zip(sorted(dice.sample(range(FAULTS_PER_ROUND), len(UPHEAVALS))),
                         dice.sample(UPHEAVALS, len(UPHEAVALS))))
    try:
        while upheavals or faults.struck.total() < began + FAULTS_PER_ROUND:
            time.sleep(dice.expovariate(1 / PAUSE))
            due = [moment for moment in upheavals if began + moment <= faults.struck.total()]
            faults.strike(upheavals.pop(due[0]) if due else None)
    finally:
        faults.heal()


def unfinished(site):
    return site.replicas.rows("SELECT pool, state, id::text FROM gpuscale.jobs WHERE finished_at IS NULL UNION ALL "
                              "SELECT pool, state, name FROM gpuscale.machines WHERE state <> 'gone'")


def check_machines(site):
    for name, cloud in site.clouds.items():
        assert cloud.billing() == [BYSTANDER], f"{name} leaked a machine, or lost one that is not ours"
        until(lambda: not cloud.leftovers(), what=f"what is left in {name} to be removed: {cloud.leftovers()}")
        assert [machine for machine, times in Counter(cloud.sold()).items() if times > 1] == [], "bought twice"
        assert 0 < cloud.peak <= MAX, f"{name} ran {cloud.peak} machines at once"


def check_jobs(site, client):
    history = site.journal.read()
    jobs = site.replicas.rows("SELECT key, id, result FROM gpuscale.jobs")
    assert {key: job for key, job, _ in jobs} == client.accepted, "a job was lost or made up"
    assert [job for _, job, attempt in jobs if (job, attempt) not in history.completed] == [], "never ran to its end"
    assert history.interrupted == []


def footprints_at_rest(site, faults):
    """Of the veteran as the leader, and of the desk's worker. Calls come and go, so each is the least of several."""
    def veteran_leads():
        leader = site.leader()
        return leader is site.veteran or leader and faults.kill(leader) and faults.heal()
    until(veteran_leads)
    site.veteran.process.send_signal(signal.SIGHUP)  # closes the few connections that it keeps to each cloud
    samples = []
    for _ in range(20):
        time.sleep(0.1)
        samples.append([*footprint(site.veteran.process), *footprint(site.desk)])
    return [min(column) for column in zip(*samples[10:])]


def report(site, faults, client):
    history = site.journal.read()
    (epoch,), = site.replicas.rows("SELECT epoch FROM gpuscale.installation")
    print(*(f"{count:5} {name}" for name, count in faults.struck.most_common()), sep="\n")
    print(f"seed {SEED}: {faults.struck.total()} faults, {epoch} elections, "
          f"{sum(len(cloud.sold()) for cloud in site.clouds.values())} machines, {len(client.accepted)} jobs; "
          f"{history.killed} attempts died with their worker, {history.revoked} lost their lease, "
          f"{len(history.completed) - len(client.accepted)} completed a job again")


def test_no_fault_leaks_a_machine_buys_one_twice_loses_a_job_or_interrupts_one(processes, capsys):
    dice, footprints = random.Random(SEED), []
    with Replicas() as replicas, Site(replicas, processes) as site, capsys.disabled():
        faults, client = Faults(site, dice), Client(site, random.Random(dice.random()))
        until(site.leader)
        for number in range(1, ROUNDS + 1):
            with client:
                storm(faults, dice)
            until(lambda: not unfinished(site), 120, "all work to finish and the fleet to reach zero")
            footprints.append(footprints_at_rest(site, faults))
            print("\nround {}: the controller has {} KiB and {} files, the worker {} KiB and {} files".format(
                number, *footprints[-1]), end="")
            check_machines(site)
            check_jobs(site, client)
            assert [each.process.poll() for each in site.controllers] == [None] * 3
        print()
        report(site, faults, client)

    growth = [last - first for first, last in zip(footprints[0], footprints[-1])]
    assert max(growth[0::2]) <= MOST_GROWTH_KIB and max(growth[1::2]) <= MOST_GROWTH_IN_FILES
