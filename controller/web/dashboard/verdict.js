// The top of the page: whether work waits, and why.
import { age, byId, count, duration, fill, h, number } from "./view.js";

const isComing = machine => ["requested", "booting"].includes(machine.state);
const isStuck = pool => pool.waiting > 0 && pool.blocked.length > 0;

function show(tone, headline, reasons) {
  byId("verdict").className = `card ${tone}`;
  fill("verdict", h("h1", headline), h("ul", reasons));
}

const reason = (subject, cause, text) =>
  h("li", subject && h("b", subject), cause && h("span.tag", cause.replaceAll("_", " ")), h("span", text));

function waitIn(pool) {
  const coming = pool.machines.filter(isComing).length;
  const oldest = pool.oldest_wait_seconds ? `, the oldest for ${duration(pool.oldest_wait_seconds)}` : "";
  const outlook = coming ? `${count(coming, "machine")} on the way.` : isStuck(pool) ? "" :
    `The pool wants ${count(pool.slots_wanted, "slot")} and has ${number(pool.slots_supplied)}.`;
  return `${count(pool.waiting, "slot")} of work${pool.waiting_capped ? " or more" : ""} waiting${oldest}. ${outlook}`;
}

const reasonsIn = pool => [
  pool.waiting > 0 && reason(pool.name, null, waitIn(pool)),
  ...pool.blocked.map(entry => reason(pool.name, entry.cause, entry.reason)),
];

// Many conditions only repeat what blocks a pool.
function otherConditions(status) {
  const told = status.pools.flatMap(pool => pool.blocked);
  return status.conditions.filter(condition => !told.some(entry => condition.message.includes(entry.reason)));
}

function judge({ pools, conditions }) {
  const stuck = pools.filter(isStuck);
  if (stuck.length)
    return ["warning", `Work is held up in ${stuck.length > 1 ? count(stuck.length, "pool") : stuck[0].name}`];
  if (conditions.length || pools.some(pool => pool.demand === "unknown"))
    return ["warning", "Something needs your attention"];
  if (pools.some(pool => pool.waiting > 0))
    return ["busy", pools.some(pool => pool.machines.some(isComing)) ? "Machines are on the way" : "Work is queued"];
  return ["good", pools.some(pool => pool.actual || pool.running) ? "No work is waiting" : "No work, and no machines"];
}

export function showVerdict(status) {
  const reasons = [
    ...status.pools.filter(isStuck).flatMap(reasonsIn),
    ...otherConditions(status).map(condition => reason(condition.subject, condition.name, condition.message)),
    ...status.pools.filter(pool => !isStuck(pool)).flatMap(reasonsIn),
  ];
  if (!status.passed_at)
    show("busy", "No controller has made a pass yet", []);
  else if (!status.leader)
    show("error", "No controller leads", [reason(null, null,
      `Nothing is launched or released. The sums are from ${age(status, status.passed_at)} ago.`), ...reasons]);
  else
    show(...judge(status), reasons);
}

export const showFailure = text => show("error", "The fleet cannot be seen", [reason(null, null, text)]);
