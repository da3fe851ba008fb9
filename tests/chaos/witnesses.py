"""The stand-in clouds, made to testify: what they sold, the most that ran at once, and when the power went off."""
from clouds.aws import Ec2
from clouds.gcp import Gcp
from clouds.gcp_wire import basename
from clouds.generic import Generic
from clouds.paperspace import Paperspace

BYSTANDER = "bystander"


class Witness:
    """A subclass has sold(): a name for each machine that a create made."""

    def __init__(self, folder, journal):
        super().__init__(folder)
        self.journal = journal
        self.peak = 0
        self.list_lag = 0.5
        self.add_existing(BYSTANDER, running=True)

    def ours(self):
        return [name for name in self.billing() if name != BYSTANDER]

    def working(self):
        return [guest for guest in self.guests if guest.process.poll() is None]

    def answer(self, request):
        reply = super().answer(request)
        self.peak = max(self.peak, len(self.ours()))
        return reply

    def boot(self, name, script, env=None):
        guest = super().boot(name, script, env)
        power_off = guest.power_off

        def noted_power_off():
            self.journal.note("off", name)
            power_off()
        guest.name, guest.power_off = name, noted_power_off
        return guest


class Ec2Witness(Witness, Ec2):
    def sold(self):
        return [each.name for each in self.instances.values() if not each.foreign]


class GcpWitness(Witness, Gcp):
    def sold(self):
        return [basename(each["targetLink"]) for each in self.operations if each["operationType"] == "insert"]


class PaperspaceWitness(Witness, Paperspace):
    def provider(self, **options):
        return super().provider(billing_period="0", **options)

    def leftovers(self):
        """A script whose machine never came is removed only once it is ten minutes old."""
        with self.lock:
            for script in self.scripts.values():
                script.created -= 600
        return super().leftovers()

    def sold(self):
        return [each.short_name for each in self.machines.values() if each.name != BYSTANDER]


class GenericWitness(Witness, Generic):
    def sold(self):
        return [each.name for each in self.created]


WITNESSES = {"aws": Ec2Witness, "gcp": GcpWitness, "paperspace": PaperspaceWitness, "exec": GenericWitness}
