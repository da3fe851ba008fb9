"""The conventions of Google's APIs: error bodies, times, list filters and partial responses."""
import json
import re
from datetime import datetime, timedelta, timezone

from clouds.base import Reply


def reply(content, status=200):
    return Reply(status, json.dumps(content))


def refusal(status, reason, message, detail=None):
    error = {"code": status, "message": message, "errors": [{"message": message, "domain": "global", "reason": reason}]}
    if detail:
        error["details"] = [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": detail}]
    return reply({"error": error}, status)


def refuse(status, reason, message="Refused.", detail=None):
    """A fault for Cloud.inject."""
    return lambda act: refusal(status, reason, message, detail)


def not_found(path):
    return refusal(404, "notFound", f"The resource '{path}' was not found")


def demand(condition, field, value, why):
    if not condition:
        raise refusal(400, "invalid", f"Invalid value for field '{field}': '{value}'. {why}")


def now():
    return datetime.now(timezone(timedelta(hours=-7))).isoformat(timespec="milliseconds")


def basename(url):
    return url.rpartition("/")[2]


def matcher(expression):
    """One comparison, in either dialect."""
    parsed = re.fullmatch(r'([-\w.]+) (=|eq|ne) "([^"]*)"', expression)
    demand(parsed, "filter", expression, "Invalid list filter expression.")
    path, operator, literal = parsed.groups()
    pattern = re.compile(re.escape(literal) if operator == "=" else literal)

    def matches(value):
        for key in path.split("."):
            value = value.get(key, {})
        return isinstance(value, str) and bool(pattern.fullmatch(value)) != (operator == "ne")
    return matches


def parse_fields(text):
    """From "a,b/c,d(e,f)" to a tree of dictionaries, in which an empty one selects everything."""
    roots = [{}]
    node = roots[-1]
    for token in re.findall(r"[^,/()]+|[,()]", text):
        if token == "(":
            roots.append(node)
        elif token == ")":
            roots.pop()
        elif token == ",":
            node = roots[-1]
        else:
            node = node.setdefault(token, {})
    return roots[0]


def select(value, fields):
    if not fields:
        return value
    if isinstance(value, list):
        return [select(each, fields) for each in value]
    return {key: select(member, fields.get(key, fields.get("*")))
            for key, member in value.items() if key in fields or "*" in fields}
