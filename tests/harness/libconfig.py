"""Writes Python values as a configuration file."""
import json


def literal(value):
    if isinstance(value, dict):
        return "{ " + settings(value, " ") + "}"
    if isinstance(value, (list, tuple)):
        return "(" + ", ".join(map(literal, value)) + ")"
    return json.dumps(value if isinstance(value, (bool, int, float)) else str(value), ensure_ascii=False)


def settings(group, separator="\n"):
    """None leaves an option out."""
    return "".join(f"{name} = {literal(value)};{separator}" for name, value in group.items() if value is not None)
