"""What happened on the machines, in order, as their jobs and their power switches tell it."""
import shlex
from collections import defaultdict
from dataclasses import dataclass, field


@dataclass
class History:
    completed: set = field(default_factory=set)      # (job, attempt)
    interrupted: list = field(default_factory=list)  # (machine, job): running when the power went off
    revoked: int = 0                                 # attempts that their worker ended, as their lease had run out
    killed: int = 0                                  # attempts that a fault killed


class Journal:
    """Each line is one short append, so those of many processes do not mix."""

    def __init__(self, path):
        self.path = path
        path.touch()

    def job_command(self):
        """The payload is the seconds that it takes, and the result is the attempt's id."""
        return (f'note() {{ echo "$1 ${{GPUSCALE_MACHINE:-desk}} $GPUSCALE_JOB $GPUSCALE_ATTEMPT" '
                f'>>{shlex.quote(str(self.path))}; }}; trap "note revoked; exit 1" TERM; read -r seconds; '
                'note began; sleep "$seconds" && note completed && echo "$GPUSCALE_ATTEMPT"')

    def note(self, what, machine):
        with self.path.open("a") as stream:
            stream.write(f"{what} {machine}\n")

    def read(self):
        history, running, sabotaged = History(), defaultdict(set), set()
        for what, machine, *attempt in map(str.split, self.path.read_text().splitlines()):
            if what == "began":
                running[machine].add(tuple(attempt))
            elif what == "completed":
                running[machine].discard(tuple(attempt))
                history.completed.add((int(attempt[0]), attempt[1]))
            elif what == "revoked":
                running[machine].discard(tuple(attempt))
                history.revoked += 1
            elif what == "sabotaged":
                sabotaged.add(machine)
            elif machine in sabotaged:
                history.killed += len(running.pop(machine, ()))
            else:
                history.interrupted += [(machine, job) for job, _ in running.pop(machine, ())]
        return history
