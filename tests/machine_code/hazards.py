"""Finds operands of tensor-core instructions that do not keep their value for as long as needed."""

from collections.abc import Iterator

from control_flow import UNWRITTEN, ControlFlow, Loop
from sass import WARP_PRODUCTS, WARPGROUP_PRODUCTS, Instruction, Kernel, UnreadableCode

LOADS = {"LDSM", "LDS", "LDG", "LD"}


def is_copy(instruction: Instruction) -> bool:
    return instruction.name in ("MOV", "CS2R") or "MOV" in instruction.modifiers


def origins(flow: ControlFlow, register: int, writers: set[int]) -> set[int]:
    """The instructions that made the writers' values, seen through copies. A constant has none."""
    found, seen, todo = set(), set(), [(writer, register) for writer in writers]
    while todo:
        index, register = item = todo.pop()
        if index == UNWRITTEN or item in seen:
            continue
        seen.add(item)
        instruction = flow.code[index]
        if is_copy(instruction):
            for source in instruction.sources:
                source += register - instruction.writes.start
                todo += [(writer, source) for writer in flow.writers(source, flow.at(index))]
        elif instruction.sources or instruction.name != "HFMA2":  # ptxas also sets constants so
            found.add(index)
    return found


def kind_of(instruction: Instruction) -> str:
    return "load" if instruction.name in LOADS else instruction.name


def factor_registers(product: Instruction) -> list[int]:
    _, a, b = product.fragments
    return [*a, *b]


def intruder(flow: ControlFlow, loop: Loop, register: int) -> tuple[int, int] | None:
    """What makes the register's value for a loop's first iteration, and what makes an unrelated one
    for the next. A software pipeline also has two such instructions, but they are of one kind."""
    predecessors = set(flow.predecessors[loop.head])
    writers = flow.writers(register, flow.ends(predecessors & loop.blocks), loop.head)
    if not (later := origins(flow, register, writers)):
        return None
    writers = flow.writers(register, flow.ends(predecessors - loop.blocks))
    first = origins(flow, register, writers)
    kinds = {kind_of(flow.code[index]) for index in first}
    strangers = [index for index in later if kind_of(flow.code[index]) not in kinds]
    return (max(first), max(strangers)) if first and strangers else None


def overwritten_in_loops(flow: ControlFlow) -> Iterator[str]:
    products = [index for index, instruction in enumerate(flow.code) if instruction.is_product]
    for loop in flow.loops():
        carried: dict[int, int] = {}  # the registers that come in at its head, and a reader of each
        for index in products:
            if flow.block_of[index] in loop.blocks:
                for register in factor_registers(flow.code[index]):
                    if UNWRITTEN in flow.writers(register, flow.at(index), loop.head):
                        carried.setdefault(register, index)
        for register, index in carried.items():
            if pair := intruder(flow, loop, register):
                first, later = (flow.code[i] for i in pair)
                yield (
                    f"operand overwritten in a loop: {flow.code[index]} reads R{register}, which "
                    f"comes from {first} in the first iteration and from {later} in later ones"
                )


def ends_batch(instruction: Instruction) -> bool:
    return instruction.name in WARPGROUP_PRODUCTS and "gsb0" in instruction.operands


def batches_allowed(instruction: Instruction) -> int | None:
    """For wgmma.wait_group, how many of the newest batches may still run after it."""
    if instruction.guarded or not instruction.opcode.startswith("WARPGROUP.DEPBAR"):
        return None
    try:
        return int(instruction.operands[-1], 16)
    except ValueError:
        raise UnreadableCode(f"cannot tell what {instruction} waits for") from None


def in_flight(flow: ControlFlow, start: int) -> Iterator[Instruction]:
    """The instructions that can be issued between a wgmma and the wait that covers it."""
    fewest: dict[int, int] = {}  # of the batches that have ended on the way to each
    todo = [(index, int(ends_batch(flow.code[start]))) for index in flow.successors[start]]
    while todo:
        index, batches = todo.pop()
        instruction = flow.code[index]
        allowed = batches_allowed(instruction)
        if fewest.get(index, batches + 1) <= batches or (allowed is not None and batches > allowed):
            continue
        fewest[index] = batches
        yield instruction
        todo += [(after, batches + ends_batch(instruction)) for after in flow.successors[index]]


def touched_in_flight(flow: ControlFlow) -> Iterator[str]:
    for index, product in enumerate(flow.code):
        if product.name not in WARPGROUP_PRODUCTS:
            continue
        sums, operand = (set(registers) for registers in product.fragments[:2])
        for other in in_flight(flow, index):
            if other.name in WARPGROUP_PRODUCTS:  # these may add to the same sums, in order
                clash = operand.intersection(other.writes) | sums.intersection(other.fragments[1])
            else:
                clash = operand.intersection(other.writes)
                clash |= sums.intersection([*other.writes, *other.sources])
            if clash:
                yield f"register in flight: {other} uses R{min(clash)} before {product} is done"
                break


def serialised(kernel: Kernel) -> Iterator[str]:
    products = [i for i in kernel.code if i.name in WARPGROUP_PRODUCTS]
    if len(products) > 1 and all(map(ends_batch, products)):
        yield f"serialised wgmma: each of its {len(products)} is a batch of its own"


def hazards_in(kernel: Kernel) -> list[str]:
    """The first of each kind: one miscompiled operand shows in many registers."""
    if not kernel.names & (WARP_PRODUCTS | WARPGROUP_PRODUCTS):
        return []
    flow = ControlFlow(kernel)
    searches = overwritten_in_loops(flow), touched_in_flight(flow), serialised(kernel)
    return [finding for search in searches if (finding := next(search, None))]
