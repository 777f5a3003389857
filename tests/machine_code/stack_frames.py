"""Reads from a cubin, which is an ELF file, how much local memory each kernel's threads have.

cuobjdump can print this too, but not for what ptxas 12.0 writes for sm_90a.
"""

import struct
from collections.abc import Iterator

from sass import UnreadableCode

SIZED_RECORD = 0x04  # the other formats hold their value in place of a size
MIN_STACK_SIZE = 0x12  # an entry point's frame and those of all that it calls
SYMBOL_BYTES = 24


def string_at(table: bytes, offset: int) -> str:
    return table[offset : table.index(0, offset)].decode()


def sections_of(elf: bytes) -> dict[str, bytes]:
    start, header_bytes, count, names = struct.unpack_from("<Q10x3H", elf, 0x28)
    headers = [struct.unpack_from("<I20x2Q", elf, start + i * header_bytes) for i in range(count)]
    contents = [elf[offset : offset + size] for _, offset, size in headers]
    return {string_at(contents[names], headers[i][0]): contents[i] for i in range(count)}


def attributes_in(info: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(info):
        form, attribute, size = struct.unpack_from("<2BH", info, at)
        start = at + 4
        at = start + (size if form == SIZED_RECORD else 0)
        yield attribute, info[start:at]


def stack_bytes(elf: bytes) -> dict[str, int]:
    try:
        sections, stacks = sections_of(elf), {}
        for attribute, value in attributes_in(sections.get(".nv.info", b"")):
            if attribute == MIN_STACK_SIZE:
                symbol, size = struct.unpack("<2I", value)
                (name,) = struct.unpack_from("<I", sections[".symtab"], symbol * SYMBOL_BYTES)
                stacks[string_at(sections[".strtab"], name)] = size
    except (struct.error, LookupError, ValueError, OverflowError) as error:
        raise UnreadableCode(f"a cubin is damaged: {error}") from None
    # Older releases also list the subroutines that lie inside a kernel's section.
    stacks = {name: size for name, size in stacks.items() if f".text.{name}" in sections}
    if not stacks and any(name.startswith(".text.") for name in sections):
        raise UnreadableCode("a cubin has code, but no kernel's stack size")
    return stacks
