"""Compile the search's kernels when the package is built. Where that fails, the search uses torch alone."""

import hashlib
import os
import platform
import shlex
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SEARCH = Path("workflow_scripts/amortized_nmt/search")
# All are built, since a cluster's nodes may differ from the one that installs.
_AVX512 = ["-DLANES=16", "-mavx512f", "-mavx512dq", "-mavx512bw"]
_VNNI = [*_AVX512, "-mavx512vnni"]
INSTRUCTIONS = {
    "AMX": [*_VNNI, "-mamx-tile", "-mamx-int8"],
    "VNNI": _VNNI,
    "AVX512": _AVX512,
    "AVX2": ["-DLANES=8", "-mavx2"],
}
FLAGS = ["-O2", "-mfma", "-fno-math-errno", "-fopenmp", "-shared", "-fPIC"]


class CompileKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if platform.machine() != "x86_64":
            return
        source = self.root / SEARCH / "c/kernels.c"
        parts = sorted(source.parent.glob("*.[ch]"))
        checksum = hashlib.sha256(b"".join(map(Path.read_bytes, parts))).hexdigest()[:12]
        for name, flags in INSTRUCTIONS.items():
            library = SEARCH / f"kernels-{name}-{checksum}.so"
            compiler = shlex.split(os.environ.get("CC", "gcc"))
            try:
                subprocess.run(
                    [*compiler, *FLAGS, *flags, source, "-o", self.root / library, "-lm"], check=True
                )
            except (OSError, subprocess.CalledProcessError) as error:
                self.app.display_warning(
                    f"The {name} kernels were not built, so searches will be slower: {error}"
                )
                continue
            build_data["artifacts"].append(f"/{library}")
            build_data.update(pure_python=False, infer_tag=True)
