"""A stand-in for Paperspace Machines, written from the vendor's API reference."""
import itertools
import json
import re
import shlex
import time
from dataclasses import dataclass, field
from datetime import datetime, timezone

from clouds.base import Cloud, Guest, Reply, respond

REGIONS = {"ny2": "East Coast (NY2)", "ca1": "West Coast (CA1)", "ams1": "Europe (AMS1)"}
MACHINE_TYPES = {"P4000": ["ny2", "ca1", "ams1"], "A4000": ["ny2", "ca1", "ams1"], "A6000": ["ny2", "ca1"],
                 "A100-80Gx8": ["ny2"], "H100": ["ny2"]}
DISK_SIZES = (50, 100, 250, 500, 1000, 2000)
TEMPLATE, CUSTOM_TEMPLATE = "t0nspur5", "tcustom1"
CODES = {400: "BAD_REQUEST", 401: "UNAUTHORIZED", 403: "FORBIDDEN", 404: "NOT_FOUND", 408: "TIMEOUT", 409: "CONFLICT",
         412: "PRECONDITION_FAILED", 413: "PAYLOAD_TOO_LARGE", 429: "TOO_MANY_REQUESTS", 499: "CLIENT_CLOSED_REQUEST",
         500: "INTERNAL_SERVER_ERROR"}
NEXT_STATE = {"provisioning": "serviceready", "starting": "serviceready", "serviceready": "ready", "stopping": "off"}
REQUIRED_FIELDS = {"name": str, "machineType": str, "templateId": str, "region": str, "diskSize": int}
OPTIONAL_FIELDS = {"startOnCreate": bool, "emailPassword": bool, "startupScriptId": str, "networkId": str,
                   "publicIpType": str, "enableNvlink": bool, "autoShutdownEnabled": bool}
ROUTES = {
    "POST /machines": "create", "GET /machines": "list", "GET /machines/{id}": "get",
    "DELETE /machines/{id}": "delete", "PATCH /machines/{id}/start": "start", "PATCH /machines/{id}/stop": "stop",
    "GET /machine-events": "list_events", "GET /machine-availability": "availability",
    "GET /os-templates": "list_os_templates", "GET /custom-templates": "list_custom_templates",
    "POST /startup-scripts": "create_script", "GET /startup-scripts": "list_scripts",
    "DELETE /startup-scripts/{id}": "delete_script", "GET /auth/session": "session",
    "GET /billing/account-standing": "standing"}

firewall_page = respond(403, "<!DOCTYPE html><title>Attention Required!</title><p>You have been blocked.")


def error(status, message, **more):
    return Reply(status, json.dumps({"code": CODES[status], "message": message, **more}))


def refuse(status, message="Refused."):
    """A fault: cloud.inject(cloud.CREATE, refuse(429))."""
    return lambda act: error(status, message)


def timestamp(seconds):
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def validate(body, required, optional):
    issues = [f"{key}: Required" for key in required if not body.get(key)]
    issues += [f"{key}: Invalid type" for key in body if type(body[key]) is not {**required, **optional}.get(key)]
    if issues:
        raise error(400, "Input validation failed", issues=[{"message": issue} for issue in issues])


def template(id, name, size, types, **more):
    return {"id": id, "name": name, "agentType": "LinuxHeadless", "operatingSystemLabel": "Ubuntu",
            "defaultSizeGb": size, "dtCreated": timestamp(0), **more,
            "availableMachineTypes": [{"machineTypeLabel": label, "isAvailable": label != "H100"} for label in types]}


@dataclass
class Script:
    id: str
    name: str
    text: str
    run_once: bool = False
    created: float = field(default_factory=time.time)
    deleted: float = None


@dataclass
class Machine:
    id: str
    name: str
    machine_type: str = "A4000"
    region: str = "ny2"
    state: str = "off"
    script: Script = None
    boots: int = 0
    guest: Guest = None
    changed: float = field(default_factory=time.monotonic)
    listed_at: float = 0
    deleted: float = None

    @property
    def short_name(self):
        """What gpuscale calls it."""
        return self.name.rpartition(".")[2]

    def describe(self):
        number = int(self.id[2:])
        return {"id": self.id, "name": self.name, "state": self.state, "os": "Ubuntu 22.04", "cpus": 8,
                "machineType": self.machine_type, "agentType": "LinuxHeadless", "region": REGIONS[self.region],
                "ram": "48318382080", "storageTotal": "107374182400", "storageUsed": "0", "usageRate": 0.76,
                "accelerators": [{"name": self.machine_type, "memory": "17179869184", "count": 1}],
                "privateIp": f"10.0.{number // 256}.{number % 256}", "publicIp": None, "networkId": None,
                "publicIpType": "dynamic", "dtCreated": timestamp(number),
                "dtDeleted": self.deleted and timestamp(self.deleted)}


class Paperspace(Cloud):
    """Where the reference is silent it takes the awkward reading: a name filter matches part of a name, deleted
    things stay in listings, machines that are off count against the limit, and all refusals look alike."""
    CREATE, LIST, DESTROY, START, STOP = "create", "list", "delete", "start", "stop"

    def __init__(self, folder):
        super().__init__(folder)
        self.key = "ps-key-6f1c0a"
        self.env = {"PAPERSPACE_API_KEY": self.key}
        self.page_size = 120
        self.machines = {}                # by id, the deleted included
        self.scripts = {}                 # likewise
        self.events = []
        self.mails = 0                    # passwords sent to the account's owner
        self.max_machines = 10000
        self.sold_out = set()             # machine types, or (machine type, region)
        self.stays_off = None             # the error in the event of each create or start that is accepted in vain
        self.list_lag = 0                 # seconds before a new machine is listed
        self.delays = dict.fromkeys(NEXT_STATE, 0)  # seconds spent in each state
        self.unpaid = False
        self.guest_env = {}               # for startup scripts
        self.os_templates = [template(TEMPLATE, "ML-in-a-Box", 50, MACHINE_TYPES)]
        self.custom_templates = [template(CUSTOM_TEMPLATE, "ours", 250, ["A4000"], region=REGIONS["ca1"])]
        self.numbers = itertools.count(1)
        self.moving = []
        self.server.service_actions = self.advance

    def provider(self, **options):
        return {"type": "paperspace", "endpoint": f"{self.url}/v1", **options}

    def target(self, **options):
        if "instances" in options:
            return options
        return {"machine_type": "A4000", "template": TEMPLATE, "regions": ["ny2"], **options}

    def existing(self):
        with self.lock:
            return [machine for machine in self.machines.values() if not machine.deleted]

    def billing(self):
        self.advance()
        return sorted(machine.short_name for machine in self.existing() if machine.state != "off")

    def leftovers(self):
        """Scripts, and the disks of created machines that are off."""
        with self.lock:
            return sorted([script.name for script in self.scripts.values() if not script.deleted]
                          + [each.name for each in self.existing() if each.state == "off" and "." in each.name])

    def add_existing(self, name, running=False, script=None):
        """`script` runs at each start."""
        with self.lock:
            machine = self.add(name, script=script and Script("", "", script))
            if running:
                self.enter(machine, "starting")
                self.advance()
            return machine.id

    def add(self, name, **attributes):
        with self.lock:
            machine = Machine(f"ps{next(self.numbers):07}", name, **attributes)
            self.machines[machine.id] = machine
            return machine

    def add_script(self, name, text="true", **attributes):
        with self.lock:
            script = Script(f"sc{next(self.numbers):07}", name, text, **attributes)
            self.scripts[script.id] = script
            return script

    def named(self, name):
        return next(machine for machine in self.existing() if name in (machine.id, machine.short_name))

    def start_by_hand(self, name):
        with self.lock:
            self.enter(self.named(name), "starting")

    def enter(self, machine, state):
        machine.state, machine.changed = state, time.monotonic()
        if state in NEXT_STATE:
            self.moving.append(machine)
        if state == "serviceready":
            script, machine.boots = machine.script, machine.boots + 1
            is_due = script and (machine.boots == 1 or not script.run_once or self.installs_a_service)
            if is_due and not script.deleted:
                machine.guest = self.boot(machine.short_name, f"printf %s {shlex.quote(script.text)} | bash",
                                          self.guest_env)
        elif state != "ready" and machine.guest:
            machine.guest.power_off()

    def advance(self):
        with self.lock:
            moving, self.moving = self.moving, []
            for machine in moving:
                while machine.state in NEXT_STATE and time.monotonic() >= machine.changed + self.delays[machine.state]:
                    self.enter(machine, NEXT_STATE[machine.state])
            self.moving = [machine for machine in moving if machine.state in NEXT_STATE]

    def action_of(self, request):
        route = re.sub(r"^(/[^/]+(?<=s))/[^/]+", r"\1/{id}", request.path.removeprefix("/v1"))
        return ROUTES.get(f"{request.method} {route}", "") if request.path.startswith("/v1/") else ""

    def answer(self, request):
        if not request.action:
            raise error(404, "Not found")
        if request.headers["Authorization"] != f"Bearer {self.key}":
            raise Reply(200, "null") if request.action == "session" else error(401, "You must be logged in.")
        if bool(request.body) != (request.headers["Content-Type"] == "application/json"):
            raise error(400, "Unexpected end of JSON input")
        self.advance()
        return Reply(200, json.dumps(getattr(self, f"on_{request.action}")(request)))

    def page(self, request, items, describe=lambda item: item):
        query = request.query
        limit = int(query.get("limit", 20))
        if not 1 <= limit <= 120:
            raise error(400, "limit must be from 1 to 120")
        items = items if query.get("order") == "asc" else items[::-1]
        start = int(query.get("after", "at+/=0").removeprefix("at+/="))
        end = start + min(limit, self.page_size)
        return {"items": [describe(item) for item in items[start:end]], "hasMore": end < len(items),
                **({"nextPage": f"at+/={end}"} if end < len(items) else {})}

    def addressed(self, request, collection):
        found = collection.get(request.path.split("/")[3])
        if not found or found.deleted:
            raise error(404, "Not found")
        return found

    def pair(self, machine, name, failure=None):
        self.events.append({"id": f"ev{next(self.numbers)}", "name": name, "state": "error" if failure else "done",
                            "machineId": machine.id, "error": failure, "dtCreated": timestamp(time.time())})
        return {"event": {**self.events[-1], "state": "new", "error": None}, "data": machine.describe()}

    def available(self, machine_type, region):
        if region not in REGIONS or machine_type not in MACHINE_TYPES:
            raise error(400, "Invalid region or machine type")
        return region in MACHINE_TYPES[machine_type] and not self.sold_out & {machine_type, (machine_type, region)}

    def on_create(self, request):
        body = json.loads(request.body)
        validate(body, REQUIRED_FIELDS, OPTIONAL_FIELDS)
        script = self.scripts.get(body.get("startupScriptId"))
        if not self.available(body["machineType"], body["region"]) or len(self.existing()) >= self.max_machines \
                or body["templateId"] not in [each["id"] for each in self.os_templates + self.custom_templates] \
                or body["diskSize"] not in DISK_SIZES or "startupScriptId" in body and not script or self.unpaid:
            raise error(400, "The machine could not be created.")
        self.mails += body.get("emailPassword", True)
        machine = self.add(body["name"], machine_type=body["machineType"], region=body["region"], script=script,
                           listed_at=time.monotonic() + self.list_lag)
        if body.get("startOnCreate") and not self.stays_off:
            self.enter(machine, "provisioning")
        return self.pair(machine, "create", self.stays_off)

    def on_list(self, request):
        now = time.monotonic()
        return self.page(request, [each for each in self.machines.values() if each.listed_at <= now], Machine.describe)

    def on_get(self, request):
        return self.addressed(request, self.machines).describe()

    def on_delete(self, request):
        machine = self.addressed(request, self.machines)
        reply = self.pair(machine, "deactivate")
        self.enter(machine, "off")
        machine.deleted = time.time()
        return reply

    def on_start(self, request):
        machine = self.addressed(request, self.machines)
        if machine.state != "off" or not self.available(machine.machine_type, machine.region):
            raise error(400, "The machine could not be started.")
        if not self.stays_off:
            self.enter(machine, "starting")
        return self.pair(machine, "start", self.stays_off)

    def on_stop(self, request):
        machine = self.addressed(request, self.machines)
        if machine.state not in ("serviceready", "ready"):
            raise error(400, "The machine could not be stopped.")
        self.enter(machine, "stopping")
        return self.pair(machine, "stop")

    def on_list_events(self, request):
        return self.page(request, self.events)

    def on_availability(self, request):
        return {"available": self.available(request.query.get("machineType"), request.query.get("region"))}

    def on_list_os_templates(self, request):
        return self.page(request, self.os_templates)

    def on_list_custom_templates(self, request):
        return self.page(request, self.custom_templates)

    def describe_script(self, script):
        return {"id": script.id, "name": script.name, "isEnabled": True, "isRunOnce": script.run_once,
                "assignedMachineIds": [each.id for each in self.existing() if each.script is script],
                "dtCreated": timestamp(script.created), "dtDeleted": script.deleted and timestamp(script.deleted)}

    def on_create_script(self, request):
        body = json.loads(request.body)
        validate(body, {"name": str, "script": str}, {"isRunOnce": bool})
        if len(body["script"].encode()) > 16384:
            raise error(413, "The script is too large.")
        return self.describe_script(self.add_script(body["name"], body["script"], run_once=body.get("isRunOnce")))

    def on_list_scripts(self, request):
        name = request.query.get("name", "")
        return self.page(request, [each for each in self.scripts.values() if name in each.name], self.describe_script)

    def on_delete_script(self, request):
        script = self.addressed(request, self.scripts)
        script.deleted = time.time()
        return self.describe_script(script)

    def on_session(self, request):
        return {"user": {"id": "u1"}, "team": {"id": "t1", "namespace": "team", "maxMachines": self.max_machines}}

    def on_standing(self, request):
        return {"isInGoodStanding": not self.unpaid, "hasPaymentMethod": True, "isAdminLocked": False,
                "messages": ["An invoice is overdue."] * self.unpaid}
