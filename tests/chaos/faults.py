"""The faults. They overlap, each ends by itself, and one counts only once it has struck."""
import signal
import threading
import time
from collections import Counter

from chaos.installation import LEASE
from clouds.base import cut_reply, lose_reply, lose_request, respond
from harness.replicas import crash

WEIGHTS = {"kill_controller": 10, "freeze_controller": 10, "cut_controller": 8, "stall_controller": 4,
           "lose_commit_reply": 8, "reload": 3, "ambush_call": 12, "break_call": 16, "lose_worker_reply": 10,
           "lose_client_reply": 3, "cut_workers": 3, "freeze_worker": 7, "kill_worker": 4, "end_sessions": 2}
# These take seconds, so each comes once in a round.
UPHEAVALS = ["restart_primary", "crash_primary", "crash_standby", "promote"]
BROKEN_CALLS = [lose_reply, lose_request, cut_reply, respond(503, "<html>Service Unavailable</html>")]


class Faults:
    def __init__(self, site, dice):
        self.site = site
        self.dice = dice
        self.struck = Counter()
        self.lock = threading.RLock()  # clouds and timers strike from their own threads
        self.afflicted = set()
        self.sabotaged = set()
        self.timers = []

    def strike(self, name=None):
        name = name or self.dice.choices(list(WEIGHTS), WEIGHTS.values())[0]
        if getattr(self, name)():
            self.count(name)

    def count(self, name):
        with self.lock:
            self.struck[name] += 1

    def heal(self):
        for cloud in self.site.clouds.values():
            with cloud.lock:
                cloud.faults.clear()
        while self.timers:
            self.timers.pop().join()

    def afflict(self, victim, seconds, begin, end):
        """False if the victim already suffers."""
        def recover():
            with self.lock:
                end()
                self.afflicted.remove(victim)

        with self.lock:
            if victim in self.afflicted:
                return False
            self.afflicted.add(victim)
            begin()
            self.timers.append(threading.Timer(seconds, recover))
            self.timers[-1].start()
        return True

    def duration(self):
        return self.dice.uniform(0.2, 2.5) * LEASE

    def controller(self):
        """Mostly the leader."""
        anyone = self.dice.choice(self.site.controllers)
        return self.dice.random() < 0.8 and self.site.leader() or anyone

    def kill(self, controller):
        def die():
            assert controller.process.poll() is None, controller.process.output()
            controller.process.kill()
            controller.process.wait()
        return controller is not self.site.veteran and self.afflict(controller, 0.3, die, controller.start)

    def freeze(self, victim, seconds):
        return self.afflict(victim, seconds, lambda: victim.process.send_signal(signal.SIGSTOP),
                            lambda: victim.process.send_signal(signal.SIGCONT))

    def set_relays(self, relays, name, value, seconds):
        def turn(to):
            for relay in relays:
                setattr(relay, name, to)
        return self.afflict(relays[0], seconds, lambda: turn(value), lambda: turn(0))

    def lose_reply_to(self, relays, text, name):
        relay = next(relay for relay in relays if relay.target == self.site.replicas.primary.port)

        def disarm():
            if not relay.lose_reply_to:
                self.count(name)
            relay.lose_reply_to = None
        self.afflict((relay, "reply"), 1.5, lambda: setattr(relay, "lose_reply_to", text), disarm)

    def kill_controller(self):
        return self.kill(self.controller()) or self.kill(self.dice.choice(self.site.controllers[1:]))

    def freeze_controller(self):
        return self.freeze(self.controller(), self.duration())

    def cut_controller(self):
        return self.set_relays(self.controller().relays, "down", True, self.duration())

    def stall_controller(self):
        seconds = self.duration()
        return self.set_relays(self.controller().relays, "delay", seconds, seconds)

    def lose_commit_reply(self):
        self.lose_reply_to(self.controller().relays, b"COMMIT", "lose_commit_reply")

    def reload(self):
        controller = self.controller()
        if controller.process.output():  # until then it has no handler
            controller.process.send_signal(signal.SIGHUP)
            return True

    def inject(self, actions, effect):
        cloud = self.dice.choice(list(self.site.clouds.values()))
        cloud.inject(getattr(cloud, self.dice.choice(actions)), effect)

    def break_call(self):
        effect = self.dice.choice(BROKEN_CALLS)

        def broken(act):
            self.count("break_call")
            return effect(act)
        self.inject(["CREATE", "CREATE", "DESTROY", "LIST"], broken)

    def ambush_call(self):
        """The leader dies or freezes in the middle of a call, which the cloud carries out at once or late."""
        late = self.dice.choice([0, 1.5 * LEASE])

        def ambushed(act):
            leader = self.site.leader()
            if leader and (self.kill(leader) or self.freeze(leader, 2 * LEASE)):
                self.count("ambush_call")
            time.sleep(late)
            return act()
        self.inject(["CREATE", "CREATE", "DESTROY"], ambushed)

    def lose_worker_reply(self):
        function = self.dice.choice([b"register", b"heartbeat", b"claim", b"finish", b"leave"])
        self.lose_reply_to(self.site.worker_relays, b"gpuscale." + function, "lose_worker_reply")

    def lose_client_reply(self):
        self.lose_reply_to(self.site.client_relays, b"gpuscale.submit", "lose_client_reply")

    def cut_workers(self):
        return self.set_relays(self.site.worker_relays, "down", True, self.duration())

    def freeze_worker(self):
        guests = self.dice.choice(list(self.site.clouds.values())).working()
        return guests and self.freeze(self.dice.choice(guests), 2 * self.duration())

    def kill_worker(self):
        """Its machine runs on, and costs money. One in a pool at a time: three would be held for an hour."""
        cloud = self.dice.choice(list(self.site.clouds.values()))
        if cloud.working() and not self.sabotaged & set(cloud.billing()):
            guest = self.dice.choice(cloud.working())
            self.sabotaged.add(guest.name)
            self.site.journal.note("sabotaged", guest.name)
            guest.process.kill()
            return True

    def end_sessions(self):
        self.site.replicas.primary.administer(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename <> 'postgres'")
        return True

    def restart_primary(self):
        self.site.replicas.primary.stop()
        self.site.replicas.primary.start()
        return True

    def crash_primary(self):
        crash(self.site.replicas.primary)
        self.site.replicas.primary.start()
        return True

    def crash_standby(self):
        """Commits wait for it."""
        crash(self.site.replicas.standby)
        time.sleep(self.duration())
        self.site.replicas.standby.start()
        return True

    def promote(self):
        self.site.replicas.promote()
        return True
