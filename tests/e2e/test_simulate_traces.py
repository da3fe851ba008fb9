"""Traces as people save them."""
import pytest

CLEAN = b"submit_s,duration_s\n0,30.5\n1500,10\n"
SAME = {
    "bom and crlf": b"\xef\xbb\xbfsubmit_s,duration_s\r\n0,30.5\r\n1500,10\r\n",
    "carriage returns and no last one": b"submit_s,duration_s\r0,30.5\r1500,10",
    "semicolons and decimal commas": b"submit_s;duration_s\n0,000;30,500\n1500,000;10,000\n",
    "tabs": b"submit_s\tduration_s\n0\t30.5\n1.5e3\t10\n",
    "quotes and spaces": b'"submit_s", "duration_s"\n "0" ,"30.5"\n1500, 10 \n',
    "a title and blank rows": b'Our "GPU" jobs, March\n\nsubmit_s,duration_s\n,\n0,30.5\n\n1500,10\n,\n',
    "other columns, order and case": b'Note,Duration S,SUBMIT_S,slots\n"a,\nb",30.5,0,\nc,10,1500,1.0,\n',
    "timestamps": b"submit_s,duration_s\n2026-03-27T07:00:00Z,30.5\n2026-03-27 08:25:00+01:00,10\n",
}


@pytest.mark.parametrize("form", SAME)
def test_the_form_of_a_file_changes_nothing(simulator, form):
    assert simulator.replay(SAME[form]).log == simulator.replay(CLEAN).log


def test_unsorted_jobs_run_in_time_and_keep_their_numbers(simulator):
    assert simulator.replay([(1500, 10), (0, 30), (0, 0)], max=1).jobs == [(1620, 1630), (120, 150), (150, 150)]


def test_seconds_since_1970_stay_as_they_are(simulator):
    assert simulator.replay([(1_774_594_800, 30)]).jobs == [(1_774_594_920, 1_774_594_950)]


@pytest.mark.parametrize("text, message", [
    (b"", "header with the columns submit_s and duration_s"),
    (b"submit_s,seconds\n0,1\n", "header with the columns submit_s and duration_s"),
    (b"submit_s,duration_s,Submit_s\n0,1,2\n", "line 1: two columns are called submit_s"),
    (b"submit_s,duration_s\n", "no jobs"),
    (b"title\r\nsubmit_s,duration_s\r\n\r\n0,1\r\n5,n/a\r\n", 'line 5: duration_s is "n/a"'),
    (b"submit_s,duration_s\n0,\n", "line 2: duration_s is empty"),
    (b"submit_s,duration_s\n0,-1\n", 'line 2: duration_s is "-1"'),
    (b"submit_s,duration_s\n1e999,1\n", 'line 2: submit_s is "1e999"'),
    (b"submit_s,duration_s\n01/02/2026 10:00,1\n", "such as 2026-03-27T07:00:00Z"),
    (b"submit_s,duration_s\n0,1\n2026-03-27T07:00:00Z,1\n", "not seconds, as in the rows above"),
    (b"submit_s,duration_s\n0,30,5\n", "line 2: it has 3 cells, and the header has 2"),
    (b'submit_s,duration_s\n0,"1,500"\n', "line 2: 1,500 could be a fraction or thousands"),
    (b"submit_s;duration_s\n0;1\n0;1.500\n", "line 3: 1.500 could be a fraction or thousands"),
    (b"submit_s,duration_s,slots\n0,1,1.5\n", 'line 2: slots is "1.5"'),
    (b'submit_s,duration_s\n0,"1\n', "ends inside a quoted cell"),
    (b"submit_s,duration_s\n0,1\n400000000,1\n", "more than ten years"),
    (CLEAN.decode().encode("utf-16"), "save it as UTF-8"),
])
def test_a_bad_file_is_refused_with_its_line_and_the_cause(simulator, text, message):
    assert message in simulator.refusal(text)
