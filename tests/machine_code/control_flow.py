"""A kernel's basic blocks and loops, and which instructions' results reach a place in them."""

from collections.abc import Iterable
from dataclasses import dataclass

from sass import Kernel

UNWRITTEN = -1  # stands for a writer where a search ended without one


@dataclass
class Loop:
    head: int
    blocks: set[int]


class ControlFlow:
    """A block goes by the index of its first instruction. Unreachable ones are left out."""

    def __init__(self, kernel: Kernel) -> None:
        self.code = kernel.code
        self.successors = [kernel.successors(i) for i in range(len(self.code))]
        starts = {0}
        for index, following in enumerate(self.successors):
            if following != [index + 1]:
                starts.update(following, [index + 1])
        ordered = sorted(starts | {len(self.code)})
        self.end = dict(zip(ordered, ordered[1:], strict=False))
        self.block_of = [block for block, end in self.end.items() for _ in range(block, end)]

        self.predecessors: dict[int, list[int]] = {0: []}
        todo = [0]
        while todo:
            block = todo.pop()
            for successor in self.successors[self.end[block] - 1]:
                if successor not in self.predecessors:
                    todo.append(successor)
                self.predecessors.setdefault(successor, []).append(block)

        self.written: dict[tuple[int, int], list[int]] = {}  # by block and register
        for index, instruction in enumerate(self.code):
            for register in instruction.writes:
                self.written.setdefault((self.block_of[index], register), []).append(index)

    def dominators(self) -> dict[int, set[int]]:
        blocks = sorted(self.predecessors)
        dominators = {block: set(blocks) if block else {0} for block in blocks}
        changed = True
        while changed:
            changed = False
            for block in blocks[1:]:
                common = set.intersection(*(dominators[p] for p in self.predecessors[block]))
                common.add(block)
                changed |= common != dominators[block]
                dominators[block] = common
        return dominators

    def loops(self) -> list[Loop]:
        """The natural loops. A branch to a lower address need not be one."""
        dominators, loops = self.dominators(), []
        for head, predecessors in self.predecessors.items():
            todo = [block for block in predecessors if head in dominators[block]]
            if todo:
                loops.append(Loop(head, {head}))
            while todo:
                if (block := todo.pop()) not in loops[-1].blocks:
                    loops[-1].blocks.add(block)
                    todo += self.predecessors[block]
        return loops

    def writers(self, register: int, places: Iterable[tuple[int, int]], stop: int = 0) -> set[int]:
        """The instructions whose result can be in the register at any of the places, each a block
        and an index in it or its end. The search goes back no further than the block `stop`."""
        found, seen, todo = set(), set(), list(places)
        while todo:
            if (place := todo.pop()) in seen:
                continue
            seen.add(place)
            block, before = place
            for index in reversed(self.written.get((block, register), [])):
                if index < before:
                    found.add(index)
                    if not self.code[index].guarded:
                        break
            else:
                if block == stop:
                    found.add(UNWRITTEN)
                else:
                    todo += self.ends(self.predecessors.get(block, []))
        return found

    def at(self, index: int) -> list[tuple[int, int]]:
        return [(self.block_of[index], index)]

    def ends(self, blocks: Iterable[int]) -> list[tuple[int, int]]:
        return [(block, self.end[block]) for block in blocks]
