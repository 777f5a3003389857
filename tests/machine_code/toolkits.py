"""NVIDIA's tools, pinned, and installed from PyPI at their first use or by running this file.

They stay out of the tests' Python environment, where PyTorch pins NVIDIA's packages and two
releases of one package cannot lie side by side.
"""

import fcntl
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path


class ToolError(Exception):
    pass


def run(*command: str | Path, folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        raise ToolError(f"{' '.join(map(str, command))} failed:\n{result.stderr.strip()[-2000:]}")
    return result


def cache_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("LOCKSTEP_CUDA_TOOLS") or cache / "lockstep" / "cuda-tools")


@dataclass(frozen=True)
class Tool:
    program: str
    package: str
    version: str

    def __str__(self) -> str:
        return f"{self.program} {'.'.join(self.version.split('.')[:2])}"

    def path(self) -> Path:
        path = cache_folder().resolve() / f"{self.program}-{self.version}"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(path.parent / "lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)  # tests run side by side
                if not path.exists():
                    self.install(path)
        return path

    def install(self, path: Path) -> None:
        requirement = f"{self.package}=={self.version}"
        print(f"installing {self.program} of {requirement} into {path.parent}", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            options = ["--quiet", "--no-deps", "--no-cache-dir", "--target", folder]
            run(sys.executable, "-m", "pip", "install", *options, requirement)
            next(Path(folder).glob(f"nvidia/*/bin/{self.program}")).rename(path)


CUOBJDUMP = Tool("cuobjdump", "nvidia-cuda-cuobjdump", "13.5.76")
NVDISASM = Tool("nvdisasm", "nvidia-cuda-nvdisasm", "13.5.76")
OLDEST_PTXAS = Tool("ptxas", "nvidia-cuda-nvcc-cu12", "12.0.140")
NEWEST_PTXAS = Tool("ptxas", "nvidia-cuda-nvcc", "13.5.79.post1")
PTX_VERSIONS = {OLDEST_PTXAS: "8.0", NEWEST_PTXAS: "9.5"}

if __name__ == "__main__":
    try:
        for tool in (CUOBJDUMP, NVDISASM, OLDEST_PTXAS, NEWEST_PTXAS):
            tool.path()
    except ToolError as error:
        sys.exit(f"error: {error}")
