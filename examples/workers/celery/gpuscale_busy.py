"""Keeps a file in $BUSY_FOLDER for each running Celery task. Load it with `celery worker --include gpuscale_busy`."""
import os
import threading
from pathlib import Path

from celery import signals


def marker() -> Path:
    return Path(os.environ["BUSY_FOLDER"], f"{os.getpid()}-{threading.get_ident()}.pid")


def mark(**_: object) -> None:
    marker().write_text(str(os.getpid()))  # it stops counting if this process is killed


def unmark(**_: object) -> None:
    marker().unlink(missing_ok=True)


signals.task_prerun.connect(mark)
signals.task_postrun.connect(unmark)
