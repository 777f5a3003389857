"""Takes the machine code out of a file, and checks it for one architecture."""

import re
import shutil
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from hazards import hazards_in
from sass import WARP_PRODUCTS, WARPGROUP_PRODUCTS, Kernel, UnreadableCode, parse
from stack_frames import stack_bytes
from toolkits import CUOBJDUMP, NVDISASM, ToolError, run

# Kernels with these names are the fast ones. Where an architecture lacks their instructions they
# are compiled empty, and otherwise they have thousands.
TENSOR_CORE_KERNEL = re.compile("flash|wmma")
MOST_IN_AN_EMPTY_KERNEL = 64


@dataclass
class Result:
    counts: Counter[str] = field(default_factory=Counter)  # of kernels
    findings: list[str] = field(default_factory=list)
    local_bytes: list[tuple[str, int]] = field(default_factory=list)  # of the kernels with any

    def add(self, other: "Result") -> None:
        self.counts += other.counts
        self.findings += other.findings
        self.local_bytes += other.local_bytes


def number_of(architecture: str) -> int:
    return int(architecture.rstrip("af"))


def extract(binary: Path, folder: Path) -> list[tuple[str, Path]]:
    """The cubins in an object, a library or a program, each with its architecture."""
    try:
        run(CUOBJDUMP.path(), "--extract-elf", "all", binary.resolve(), folder=folder)
    except ToolError as error:
        if "does not contain device code" not in str(error):
            raise
    return [(cubin.stem.rpartition("sm_")[2], cubin) for cubin in sorted(folder.glob("*.cubin"))]


def disassemble(cubin: Path, architecture: str) -> list[Kernel] | None:
    """PyPI has no nvdisasm that reads Volta's code. That of CUDA 12 does, if it is on the PATH."""
    nvdisasm: str | Path | None = NVDISASM.path()
    if number_of(architecture) < 75:
        nvdisasm = shutil.which("nvdisasm")
        if nvdisasm and "release 12." not in run(nvdisasm, "--version").stdout:
            nvdisasm = None
    return parse(run(nvdisasm, "--print-code", cubin).stdout) if nvdisasm else None


def check_kernel(kernel: Kernel) -> Result:
    result = Result(findings=[f"{kernel.name}: {hazard}" for hazard in hazards_in(kernel)])
    if kernel.names & WARPGROUP_PRODUCTS:
        result.counts["HGMMA"] = 1
    elif kernel.names & WARP_PRODUCTS:
        result.counts["HMMA"] = 1
    elif TENSOR_CORE_KERNEL.search(own_name(kernel)) and len(kernel.code) > MOST_IN_AN_EMPTY_KERNEL:
        result.findings.append(f"{kernel.name}: no tensor-core instruction")
    return result


def own_name(kernel: Kernel) -> str:
    """Without its file's name, which is mangled into an anonymous namespace, and its arguments."""
    name = ""
    rest = kernel.name.removeprefix("_Z").removeprefix("N")
    while length := re.match(r"\d+", rest):
        end = length.end() + int(length[0])
        name, rest = rest[length.end() : end], rest[end:]
    return name or kernel.name


def check(cubin: Path, architecture: str, has_products: bool = True) -> Result:
    """Disassembling takes most of the time, and serves only to follow tensor-core operands."""
    stacks = stack_bytes(cubin.read_bytes())
    spills = [(name, size) for name, size in stacks.items() if size]
    result = Result(Counter(kernels=len(stacks)), local_bytes=spills)
    if not has_products:
        return result
    kernels = disassemble(cubin, architecture)
    if kernels is None:
        result.counts["unread"] = len(stacks)
        return result
    if missing := stacks.keys() - {kernel.name for kernel in kernels}:
        raise UnreadableCode(f"nvdisasm's listing of {cubin.name} lacks {min(missing)}")
    for kernel in kernels:
        result.add(check_kernel(kernel))
    return result
