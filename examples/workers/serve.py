#!/usr/bin/env python3
"""A model that stays loaded: gpuscale-worker --serve ./serve.py"""
import json
import sys
from collections import Counter
from collections.abc import Callable


def load_model() -> Callable[[str], object]:
    """Put your own here. This one counts words."""
    return lambda text: Counter(text.split())


model = load_model()
for line in sys.stdin:
    job = json.loads(line)
    try:
        answer = json.dumps({"job": job["job"], "result": model(job["payload"]["text"])})
    except Exception as error:
        answer = json.dumps({"job": job["job"], "error": repr(error)})
    print(answer, flush=True)
