"""Checks the machine code of CUDA objects and programs: see docs/developers/machine-code.md.

It exits with 1 if it finds a fault, and with 2 if it could not check.
"""

import argparse
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import cubin
import ptxas
from cubin import Result, number_of
from sass import UnreadableCode
from toolkits import NEWEST_PTXAS, OLDEST_PTXAS, Tool, ToolError, run

Results = Iterator[tuple[str, Result]]  # each with its architecture


class NothingToCheck(Exception):
    pass


def as_built(file: Path, scratch: Path) -> Results:
    for architecture, path in cubin.extract(file, scratch):
        yield architecture, cubin.check(path, architecture)
    report = file.with_name(file.name + ".ptxas")
    if report.exists() and (remarks := ptxas.wgmma_remarks(report.read_text())):
        yield "90a", Result(findings=remarks)


def reassembled(file: Path, scratch: Path, tool: Tool, wanted: list[str]) -> Results:
    sources = {ptxas.target_of(ptx): ptx for ptx in file.parent.glob(f"{file.name}.ptx/*.ptx")}
    if not sources:
        raise NothingToCheck(f"{file} has no PTX beside it, as the build leaves for its objects")
    # CUDA 13 writes none for Volta, and the kernels are the same there as on Turing.
    if "75" in sources:
        sources.setdefault("70", sources["75"])
    if "100" in sources:  # the default build assembles both from it
        sources.setdefault("120", sources["100"])
    for architecture in sorted(sources.keys() & ptxas.architectures_of(tool)):
        if not wanted or architecture in wanted:
            ptx, path = sources[architecture], scratch / f"sm_{architecture}.cubin"
            remarks = ptxas.wgmma_remarks(ptxas.assemble(tool, ptx, architecture, path))
            yield architecture, Result(findings=remarks)
            yield architecture, cubin.check(path, architecture, "mma" in ptx.read_text())


def missing_tensor_cores(architecture: str, result: Result) -> list[str]:
    needed = ["HMMA", "HGMMA"] if architecture == "90a" else ["HMMA"]
    if result.counts["unread"]:
        return []
    return [f"no kernel has {name}" for name in needed if not result.counts[name]]


def demangled(text: str) -> str:
    def shortened(mangled: re.Match[str]) -> str:
        name = run("c++filt", "--no-params", mangled[0]).stdout.strip()
        return re.sub(r"(\w+|\(anonymous namespace\))::", "", name)

    return re.sub(r"\b_Z\w+", shortened, text)


def summary(result: Result) -> str:
    counts = result.counts
    products = f"{counts['HMMA']} with HMMA, {counts['HGMMA']} with HGMMA"
    if counts["unread"]:
        products = "local memory only (no nvdisasm of CUDA 12 is on the PATH)"
    return f"{counts['kernels']} kernels, {products}, {len(result.findings)} findings"


def check(arguments: argparse.Namespace) -> bool:
    tool = {"oldest": OLDEST_PTXAS, "newest": NEWEST_PTXAS}.get(arguments.ptxas)
    results: dict[str, Result] = defaultdict(Result)
    for file in arguments.files:
        with tempfile.TemporaryDirectory() as folder:
            if tool:
                parts = reassembled(file, Path(folder), tool, arguments.only)
            else:
                parts = as_built(file, Path(folder))
            for architecture, result in parts:
                if not arguments.only or architecture in arguments.only:
                    results[architecture].add(result)

    found = {name for name, result in results.items() if result.counts["kernels"]}
    if absent := {*arguments.expect, *arguments.only} - found:
        raise NothingToCheck(f"found no kernel for sm_{', sm_'.join(sorted(absent))}")
    if not found:
        raise NothingToCheck("found no kernel to check")
    for architecture in sorted(results, key=number_of):
        result = results[architecture]
        if arguments.tensor_cores:
            result.findings += missing_tensor_cores(architecture, result)
        allowed: list[str] = []
        for name, size in result.local_bytes:
            spill = f"{name}: local memory: {size} bytes"
            if size <= arguments.allow_local:
                allowed.append(f"allowed: {spill}")
            else:
                result.findings.append(spill)
        print(f"{tool or 'as built'}, sm_{architecture}: {summary(result)}")
        for finding in result.findings + allowed:
            print(f"  {demangled(finding)}")
    return not any(result.findings for result in results.values())


def main() -> int:
    def listed(text: str) -> list[str]:
        return re.findall(r"[^,]+", text)

    parser = argparse.ArgumentParser(prog="tests/machine_code", description=__doc__)
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="an object, a library or a program")
    add("--ptxas", choices=["oldest", "newest"], help="assemble the objects' PTX with it instead")
    add("--only", type=listed, default=[], metavar="80,90a", help="check only these architectures")
    add(
        "--expect", type=listed, default=[], metavar="80,90a", help="fail if any of these is absent"
    )
    add("--allow-local", type=int, default=0, metavar="BYTES", help="of local memory, per thread")
    add("--tensor-cores", action="store_true", help="fail if an architecture does not use them")
    try:
        return 0 if check(parser.parse_args()) else 1
    except (NothingToCheck, ToolError, UnreadableCode, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
