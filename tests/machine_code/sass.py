"""Reads nvdisasm's listing of a cubin: its kernels, and the registers of each instruction."""

import re
from dataclasses import dataclass, field
from functools import cached_property

SECTION = re.compile(r"\s*\.section\s+\.text\.([^,\s]+)")
LABEL = re.compile(r"([\w.$]+):\s*$")
INSTRUCTION = re.compile(
    r"\s*/\*([0-9a-f]{4,8})\*/\s*(@!?U?P[0-9T]+\s+)?([A-Z][A-Z0-9_]*(?:\.\w+)*)(\s[^;]*)?;"
)
TARGETS = re.compile(r'`\(([\w.$]+)\)|"BRANCH_TARGETS ([^"]+)"')
REGISTER = re.compile(r"\bR([0-9]{1,3})\b")
PREDICATE = re.compile(r"!?U?P[0-9T]+")

# m, n and k of mma and wmma. The shape of a wgmma is spelled with an x between them.
WARP_SHAPE = re.compile(r"(16|8)(8)([0-9]{1,3})")
WARPGROUP_SHAPE = re.compile(r"(64)x([0-9]{1,3})x([0-9]{1,3})")
OPERAND_BITS = {"H": 16, "I": 8, "Q": 8, "D": 64, "B": 1}
WARP_PRODUCTS = {f"{kind}MMA" for kind in OPERAND_BITS}
WARPGROUP_PRODUCTS = {f"{kind}GMMA" for kind in OPERAND_BITS}

INDIRECT_JUMPS = {"BRX", "BRXU", "JMX", "JMXU"}
JUMPS = INDIRECT_JUMPS | {"BRA", "JMP"}
ENDINGS = {"EXIT", "RET"}
# These may start with a register that they only read.
READERS = JUMPS | ENDINGS | {"CALL", "BAR", "WARPSYNC", "NANOSLEEP"}
# These write a predicate and then a register. After any other's predicate come its sources.
PREDICATE_FIRST = {"SHFL", "LOP3", "ATOM", "ATOMG", "ATOMS", "MATCH", "LDG", "LD", "IMNMX"}


class UnreadableCode(Exception):
    pass


def registers_from(operand: str, count: int) -> range:
    found = REGISTER.match(operand.lstrip("-|~"))
    return range(int(found[1]), int(found[1]) + count) if found else range(0)


@dataclass
class Instruction:
    address: int
    guarded: bool  # by a predicate, so that it may do nothing
    opcode: str
    rest: str

    def __str__(self) -> str:
        return f"{self.opcode} at {self.address:#x}"

    @cached_property
    def name(self) -> str:
        return self.opcode.partition(".")[0]

    @cached_property
    def modifiers(self) -> list[str]:
        return self.opcode.split(".")[1:]

    @cached_property
    def operands(self) -> list[str]:
        return [operand.strip() for operand in self.rest.split(",")]

    @property
    def targets(self) -> list[str]:
        if self.name not in JUMPS and self.name != "CALL":
            return []
        return [
            label for found in TARGETS.findall(self.rest) for label in "".join(found).split(",")
        ]

    @property
    def falls_through(self) -> bool:
        if self.guarded or self.name not in JUMPS | ENDINGS:
            return True
        # A branch can also have its condition as a first operand.
        return self.name == "BRA" and (len(self.operands) > 1 or "DIV" in self.modifiers)

    @cached_property
    def is_product(self) -> bool:
        return self.name in WARP_PRODUCTS or self.name in WARPGROUP_PRODUCTS

    @cached_property
    def fragments(self) -> tuple[range, range, range]:
        """A product's registers for d, a and b. What lies in shared memory has none."""
        grouped = self.name in WARPGROUP_PRODUCTS
        pattern = WARPGROUP_SHAPE if grouped else WARP_SHAPE
        shape = next(filter(None, map(pattern.fullmatch, self.modifiers)), None)
        if not shape or len(self.operands) < 3:
            raise UnreadableCode(f"{self} is a product of an unknown form")
        m, n, k = map(int, shape.groups())
        bits = 32 if "TF32" in self.modifiers else OPERAND_BITS[self.name[0]]
        bits = 4 if {"S4", "U4"} & set(self.modifiers) else bits
        bits //= 2 if "SP" in self.modifiers and grouped else 1
        sum_bits = 64 if self.name == "DMMA" else 16 if "F16" in self.modifiers[:2] else 32
        across = 32 * (128 if grouped else 32)  # the bits of one register in all threads
        counts = [m * n * sum_bits // across, m * k * bits // across, k * n * bits // across]
        if self.name == "HMMA" and shape[0] == "884":
            counts = [2, 2, 2]  # Volta's, in which eight threads take a product in steps
        d, a, b = map(registers_from, self.operands[:3], counts)
        return d, a, b

    @cached_property
    def width(self) -> int:
        """How many neighbouring registers the result has."""
        modifiers = self.modifiers
        if self.name == "LDSM":
            return {"2": 2, "4": 4}.get(self.opcode[-1], 1)
        if self.name in ("F2F", "F2I", "I2F", "FRND"):  # only the first type can be the result's
            wide = {"S64", "U64"} if self.name == "F2I" else {"F64"}
            return 2 if wide & set(modifiers[:1] if self.name == "F2F" else modifiers) else 1
        if self.name in ("DADD", "DMUL", "DFMA", "CS2R"):
            return 1 if "32" in modifiers else 2
        widths = {"64": 2, "WIDE": 2, "128": 4, "256": 8}
        return max((widths.get(modifier, 1) for modifier in modifiers), default=1)

    @cached_property
    def result_index(self) -> int:
        if self.name not in PREDICATE_FIRST:
            return 0
        return next((i for i, o in enumerate(self.operands) if not PREDICATE.fullmatch(o)), 0)

    @cached_property
    def writes(self) -> range:
        if self.is_product:
            return self.fragments[0]
        if self.name in READERS:
            return range(0)
        return registers_from(self.operands[self.result_index], self.width)

    @cached_property
    def sources(self) -> list[int]:
        """The registers that it names and reads. Of a wide one, that is the first."""
        operands = self.operands[self.result_index + 1 :] if self.writes else self.operands
        return [int(number) for number in REGISTER.findall(",".join(operands))]


@dataclass
class Kernel:
    name: str
    code: list[Instruction] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)  # as indices into the code

    @cached_property
    def names(self) -> set[str]:
        return {opcode.partition(".")[0] for opcode in {i.opcode for i in self.code}}

    def cases_after(self, jump: int) -> list[int]:
        """For older cubins nvdisasm lists no jump tables. A switch's cases are then taken to be
        what nothing else leads to, up to the next switch."""
        cases, labelled = [], set(self.labels.values())
        for index in range(jump + 1, len(self.code)):
            if index == jump + 1 or not (self.code[index - 1].falls_through or index in labelled):
                cases.append(index)
            if self.code[index].name in INDIRECT_JUMPS:
                break
        return cases

    def successors(self, index: int) -> list[int]:
        """A call leads both to its callee and past it, so a return leads nowhere."""
        instruction = self.code[index]
        following = [self.labels.get(label, -1) for label in instruction.targets]
        if instruction.name in INDIRECT_JUMPS and not following:
            following = self.cases_after(index)
        if instruction.name in JUMPS and (not following or -1 in following):
            raise UnreadableCode(f"{self.name}: cannot tell where {instruction} leads")
        if instruction.falls_through:
            following.append(index + 1)
        return [i for i in following if 0 <= i < len(self.code)]


def parse(listing: str) -> list[Kernel]:
    """It refuses a line of code that it cannot read, since skipping one could hide a fault."""
    kernels: list[Kernel] = []
    for line in listing.splitlines():
        if line.lstrip().startswith("/*"):
            found = INSTRUCTION.match(line)
            if not found or not kernels:
                raise UnreadableCode(f"cannot read the line {line.strip()!r}")
            address, guard, opcode, rest = found.groups("")
            kernels[-1].code.append(Instruction(int(address, 16), bool(guard), opcode, rest))
        elif section := SECTION.match(line):
            kernels.append(Kernel(section[1]))
        elif kernels and (label := LABEL.match(line)):
            kernels[-1].labels[label[1]] = len(kernels[-1].code)
    for kernel in kernels:
        if not kernel.code:
            raise UnreadableCode(f"{kernel.name} has no instructions")
    return kernels
