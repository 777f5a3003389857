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
TENSOR_CORE_KERNEL = re.compile("flash|Wmma")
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


def of_cuda_12(program: str) -> str | None:
    """The tools on PyPI read neither Volta's code nor all the fat binaries of CUDA 12."""
    path = shutil.which(program)
    return path if path and "release 12." in run(path, "--version").stdout else None


def extract(binary: Path, folder: Path) -> list[tuple[str, Path]]:
    """The cubins in an object, a library or a program, each with its architecture."""
    arguments = "--extract-elf", "all", binary.resolve()
    try:
        run(CUOBJDUMP.path(), *arguments, folder=folder)
    except ToolError as error:
        if "does not contain device code" in str(error):
            return []
        if not (older := of_cuda_12("cuobjdump")):
            raise
        run(older, *arguments, folder=folder)
    return [(cubin.stem.rpartition("sm_")[2], cubin) for cubin in sorted(folder.glob("*.cubin"))]


def disassemble(cubin: Path, architecture: str) -> list[Kernel] | None:
    nvdisasm = NVDISASM.path() if number_of(architecture) >= 75 else of_cuda_12("nvdisasm")
    return parse(run(nvdisasm, "--print-code", cubin).stdout) if nvdisasm else None


def check_kernel(kernel: Kernel) -> Result:
    result = Result(findings=[f"{kernel.name}: {hazard}" for hazard in hazards_in(kernel)])
    if kernel.names & WARPGROUP_PRODUCTS:
        result.counts["HGMMA"] = 1
    elif kernel.names & WARP_PRODUCTS:
        result.counts["HMMA"] = 1
    elif is_named_fast(kernel) and len(kernel.code) > MOST_IN_AN_EMPTY_KERNEL:
        result.findings.append(f"{kernel.name}: no tensor-core instruction")
    return result


def is_named_fast(kernel: Kernel) -> bool:
    """Its file's name, which is mangled into that of an anonymous namespace, does not count."""
    name = kernel.name
    if anonymous := re.search(r"(\d+)_GLOBAL__N_", name):
        name = name[anonymous.end(1) + int(anonymous[1]) :]
    return bool(TENSOR_CORE_KERNEL.search(name))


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
