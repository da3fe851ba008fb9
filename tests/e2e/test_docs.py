"""The manual and the examples say nothing that the programs refuse, and leave out nothing that they take."""
import json
import re
import shutil

import pytest

from harness.programs import BUILD, GPUSCALE, ROOT, run

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def name_of(path):
    return str(path.relative_to(ROOT))


def mistakes_in(path):
    """Warnings are left out, since the secrets that it names are not here."""
    problems = json.loads(run(GPUSCALE, "check", "--json", path, status=None).stdout)["problems"]
    return [problem["message"] for problem in problems if problem["severity"] != "warning"]


def prose_of(page):
    return FENCE.sub("", page.read_text())


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/**/*.conf")), ids=name_of)
def test_an_example_is_valid(path):
    assert mistakes_in(path) == []


@pytest.mark.parametrize("page", [page for page in PAGES if "```conf" in page.read_text()], ids=name_of)
def test_the_configurations_on_a_page_are_valid(page, tmp_path):
    for text in (text for language, text in FENCE.findall(page.read_text()) if language == "conf"):
        (tmp_path / "gpuscale.conf").write_text(text)
        for script in re.findall(r'startup_script = "file:([\w.-]+)"', text):
            shutil.copy(ROOT / "examples/aws/start-worker.sh", tmp_path / script)

        assert mistakes_in(tmp_path / "gpuscale.conf") == [], text


def test_no_whole_configuration_is_fenced_as_a_fragment():
    assert [name_of(page) for page in PAGES for language, text in FENCE.findall(page.read_text())
            if language != "conf" and all(re.search(f"^{name} *=", text, re.MULTILINE)
                                          for name in ("cluster", "providers", "pools"))] == []


def test_every_relative_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose_of(page)):
            target = page.parent / path if path else page
            if not target.exists() or anchor and anchor not in anchors_of(target):
                broken.append(f"{name_of(page)}: {path}#{anchor}")

    assert broken == []


@pytest.mark.parametrize("page, file", [("gpuscale", "commands.md"), ("gpuscale.conf", "configuration.md"),
                                        ("gpuscale-events", "events.md")])
def test_a_generated_page_is_current(page, file):
    assert (ROOT / "docs" / file).read_text() == run(BUILD / "manual", page, "markdown").stdout, "run `make docs`"


def test_the_reference_misses_no_table_of_options():
    sources = [path for folder in ("controller", "demand", "providers") for path in (ROOT / folder).rglob("*.c")]
    declared = {name for path in sources for table in re.findall(r"option_spec \w+\[\] = \{.*?^\};", path.read_text(),
                                                                 re.MULTILINE | re.DOTALL)
                for name in re.findall(r"_FIELD\((?:struct \w+, )?(\w+)\)", table)}
    described = set(re.findall(r"^\| `(?:\w+\.)*(\w+)`", run(BUILD / "manual", "gpuscale.conf", "markdown").stdout,
                               re.MULTILINE))

    assert "idle_grace" in declared and declared - described == set()


@pytest.mark.parametrize("line, offered", [
    ("gpuscale sch", ["schema"]),
    ("gpuscale help sub", ["submit"]),
    ("gpuscale check a.conf --o", ["--online"]),
    ("gpuscale run --o", []),
    ("gpuscale check sch", []),
    ("gpuscale-worker --dead", ["--dead-man-after", "--dead-man-command"]),
    ("gpuscale-worker --pool gpu --sup", ["--supervise"]),
])
def test_bash_completes_commands_and_their_flags(line, offered):
    program, *words = line.split()
    script = (f". {BUILD}/share/bash-completion/completions/{program}; COMP_WORDS=({line}); COMP_CWORD={len(words)}; "
              f'_{program} {program} {words[-1]}; echo "${{COMPREPLY[@]}}"')

    assert run("bash", "-uc", script).stdout.split() == offered
