"""Give the worker one task, and bring back its result, its messages and its mistakes."""

import logging
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Literal

from amortized_nmt.errors import ExpectedError, UserError
from amortized_nmt.learned.environment import overlay_folder, overlay_variables
from amortized_nmt.progress import log
from amortized_nmt.stored.atomic import read_json, write_json

PROGRESS_MARK = "amortized-nmt progress: "

# Not a child of our own logger, so it reaches the job's log and not the terminal.
_library_log = logging.getLogger("learned_metrics")


def ask_worker(task: Literal["fetch", "score"], **arguments: Any) -> Any:
    variables = overlay_variables(overlay_folder()) | {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    if task == "score":
        variables["HF_HUB_OFFLINE"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        request, reply = Path(scratch, "request.json"), Path(scratch, "reply.json")
        write_json(request, [task, arguments])
        _run([sys.executable, "-m", "amortized_nmt.learned.worker", str(request), str(reply)], variables)
        answer = read_json(reply)
    if "mistake" in answer:
        raise UserError(answer["mistake"])
    return answer["result"]


def _run(command: list[str], variables: dict[str, str]) -> None:
    last_line = ""
    with subprocess.Popen(
        command,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as worker:
        try:
            for line in filter(None, map(str.rstrip, worker.stdout or [])):
                last_line = line.removeprefix(PROGRESS_MARK)
                (log if line.startswith(PROGRESS_MARK) else _library_log).info(last_line)
        except BaseException:
            worker.kill()
            raise
    if worker.returncode < 0:
        raise ExpectedError(
            f"the metric's process was ended by signal {-worker.returncode}, perhaps for lack of memory"
        )
    if worker.returncode:
        raise ExpectedError(f"the metric's process failed, and the log has the details: {last_line}")
