"""Runs a chosen ptxas on a build's PTX, and reads what ptxas reports."""

import re
from functools import cache
from pathlib import Path

from toolkits import PTX_VERSIONS, Tool, run

VERSION = re.compile(r"^\.version .*", re.MULTILINE)
TARGET = re.compile(r"^\.target sm_(\w+)", re.MULTILINE)


def target_of(ptx: Path) -> str:
    found = TARGET.search(ptx.read_text())
    return found[1] if found else ""


@cache
def architectures_of(ptxas: Tool) -> set[str]:
    return set(re.findall(r"'sm_(\w+)'", run(ptxas.path(), "--help").stdout))


def assemble(ptxas: Tool, ptx: Path, architecture: str, cubin: Path) -> str:
    """Gives ptxas's report. nvcc labels PTX with its own newest version, whatever is used in it, so
    it gets the label of this ptxas, which still refuses any instruction that it does not know."""
    text = VERSION.sub(f".version {PTX_VERSIONS[ptxas]}", ptx.read_text(), count=1)
    relabelled = cubin.with_suffix(".ptx")
    relabelled.write_text(TARGET.sub(f".target sm_{architecture}", text, count=1))
    return run(
        ptxas.path(), "--verbose", f"-arch=sm_{architecture}", relabelled, "-o", cubin
    ).stderr


def wgmma_remarks(report: str) -> list[str]:
    """C75xx says that ptxas has serialised wgmma, or has put in a fence or a wait of its own."""
    return re.findall(r"\(C75\d\d\).*", report)
