"""Floors and ceilings by the clock, on the simulator's. A boot takes two minutes."""
from datetime import datetime, timedelta, timezone

import pytest

from harness.programs import GPUSCALE, run
from harness.waiting import until

OFFICE = {"days": "mon-fri", "from": "08:00", "to": "18:00", "zone": "Europe/Berlin", "min": 3}


def seconds(moment):
    return datetime.fromisoformat(moment).replace(tzinfo=timezone.utc).timestamp()


def rentals_between(simulator, first, last, *schedules):
    """In UTC. A job at each end frames the run, and the first shows how long a boot takes."""
    config = simulator.config({"idle_grace": "0", "schedules": list(schedules)})
    rentals = simulator.replay([(seconds(first), 5), (seconds(last), 5)], *config).rentals[1:-1]
    return [tuple(f"{datetime.fromtimestamp(at, timezone.utc):%a %H:%M}" for at in rental) for rental in rentals]


def test_office_hours_follow_summer_time_skip_the_weekend_and_begin_a_boot_early(simulator):
    assert rentals_between(simulator, "2026-03-27 01:00", "2026-03-30 23:00", OFFICE) == \
        3 * [("Fri 06:58", "Fri 17:00")] + 3 * [("Mon 05:58", "Mon 16:00")]


def test_a_controller_that_starts_at_noon_launches_the_floor(simulator):
    config = simulator.config({"schedules": [OFFICE]})
    assert simulator.replay([(0, 5)], *config, "--start", "2026-03-27T12:00:00+01:00").rented_at(0) == 3


@pytest.mark.parametrize("first, last, schedule, expected", [
    ("03-27", "03-30", {"days": "Saturday", "from": "22:00", "to": "06:00"}, ("Sat 20:58", "Sun 04:00")),
    ("03-27", "03-30", {"days": "sun", "from": "02:30", "to": "04:00"}, ("Sun 00:58", "Sun 02:00")),
    ("10-23", "10-26", {"days": "sun", "from": "02:30", "to": "04:00"}, ("Sun 00:28", "Sun 03:00")),
    ("03-26", "04-01", {"days": "sat-mon", "zone": "Asia/Kolkata"}, ("Fri 18:28", "Mon 18:30")),
    ("03-26", "03-30", {"days": "fri", "from": "20:00", "zone": "America/St_Johns"}, ("Fri 22:28", "Sat 02:30")),
], ids=["overnight", "a time that is skipped", "a time that comes twice", "whole days", "west of UTC"])
def test_a_spell_runs_by_its_zones_clocks(simulator, first, last, schedule, expected):
    schedule = {"zone": "Europe/Berlin", "min": 1, **schedule}
    assert rentals_between(simulator, f"2026-{first}", f"2026-{last} 12:00", schedule) == [expected]


def test_a_ceiling_lets_jobs_finish_and_holds_the_rest_until_it_lifts(simulator):
    config = simulator.config({"min": 1, "schedules": [{"from": "01:00", "to": "03:00", "max": 0}]})
    replay = simulator.replay([(0, 4000), (4000, 5)], *config)
    assert replay.rentals[0] == (0, 4120)
    assert replay.jobs[1].start == 3 * 3600 + 120


@pytest.mark.parametrize("change, message", [
    ({"zone": "Europe/Berlim"}, "Europe/Berlim is not a zone"),
    ({"zone": "Europe"}, "Europe is not a zone"),
    ({"zone": "leapseconds"}, "leapseconds is not a zone"),
    ({"days": ["mon", "t"]}, "days must be weekdays"),
    ({"from": "8am"}, "from must be a time"),
    ({"to": "24:30"}, "to must be a time"),
    ({"min": None}, "needs a min, a max or both"),
    ({"min": 21}, "min must not be above max, which is 20"),
])
def test_check_refuses_a_bad_schedule(simulator, change, message):
    result = run(GPUSCALE, "check", *simulator.config({"schedules": [{**OFFICE, **change}]}), status=1)
    assert message in result.stdout + result.stderr


def test_the_daemon_follows_a_schedule_that_a_reload_brings(system, local):
    system.configure_on(local)
    controller = system.start()
    now = datetime.now(timezone(timedelta(hours=9)))
    hours = {"from": f"{now - timedelta(hours=1):%H:%M}", "to": f"{now + timedelta(hours=1):%H:%M}"}
    system.configure_on(local, schedules=[{**hours, "zone": "Asia/Tokyo", "min": 2}])
    assert system.reload(controller)
    until(lambda: len(system.machines("ready")) == 2)
    assert "(Asia/Tokyo) keeps 2 machines" in system.cli("plan").stdout
