"""When each of the user's files was found with new content, to which `mv` or `tar` may give an old date."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from amortized_nmt.stored.atomic import read_json, write_json
from amortized_nmt.stored.resume import file_checksum

FORMAT_VERSION = 1


class Replacements:
    def __init__(self, record: Path, paths: Iterable[str]) -> None:
        self._record, self._paths = record, set(paths)
        self._seen: dict[str, dict[str, Any]] = read_json(record)["files"] if record.exists() else {}
        for path in self._paths & self._seen.keys():
            self._look_at(path)

    def since(self, path: str, moment: float) -> bool:
        return path in self._seen and self._seen[path]["replaced"] > moment

    def save(self) -> None:
        """Only now is a new file read through, which a dry run need not wait for."""
        for path in self._paths - self._seen.keys():
            self._look_at(path)
        write_json(self._record, {"format_version": FORMAT_VERSION, "files": self._seen})

    def _look_at(self, path: str) -> None:
        if not Path(path).is_file():
            return
        status, earlier = Path(path).stat(), self._seen.get(path)
        looks = [status.st_size, status.st_mtime_ns]
        if earlier and earlier["looks"] == looks:
            return
        checksum, replaced = file_checksum(Path(path)), earlier["replaced"] if earlier else 0
        if earlier and earlier["sha256"] != checksum:
            replaced = time.time()
        self._seen[path] = {"looks": looks, "sha256": checksum, "replaced": replaced}
