"""The parser and the searches, on listings that no ptxas at hand would write."""

import random

import pytest
from hazards import hazards_in
from sass import UnreadableCode, parse


def listing(program):
    """Lays out as nvdisasm does a program whose lines end at semicolons."""
    lines = ['\t.section\t.text.kernel,"ax",@progbits']
    for index, line in enumerate(filter(None, map(str.strip, program.split(";")))):
        label, _, instruction = line.rpartition(": ")
        lines += [f"{label}:"] * bool(label) + [f"        /*{16 * index:04x}*/   {instruction} ;"]
    return "\n".join(lines)


def hazards(program):
    return [finding.partition(":")[0] for finding in hazards_in(parse(listing(program))[0])]


LOAD = "LDSM.16.M88.4 R4, [R0]"
MMA = "HMMA.16816.F32 R20, R4, R8, R20"
AGAIN = "@P0 BRA `(.top)"
WGMMA = "HGMMA.64x64x16.F32 R24, R4, gdesc[UR8], R24"
OTHER_WGMMA = "HGMMA.64x64x16.F32 R56, gdesc[UR8], R56"
WAIT = "WARPGROUP.DEPBAR.LE gsb0, "
PACK = "F2FP.F16.F32.PACK_AB R7, R1, R2"

OVERWRITTEN = {
    "a": f"{LOAD}; .top: {MMA}; {PACK}; {AGAIN}; EXIT",
    "b": f"LDS.64 R8, [R0]; .top: {MMA}; MUFU.EX2 R9, R1; {AGAIN}; EXIT",
    "integers": f"{LOAD}; .top: IMMA.8816.S8.S8 R20, R4.ROW, R8.COL, R20; IABS R4, R1; {AGAIN}",
    "volta": f"{LOAD}; .top: HMMA.884.F32.F32.STEP0 R20, R6.ROW, R8.COL, R20; {PACK}; {AGAIN}",
    "by a wide result": f"{LOAD}; .top: {MMA}; IMAD.WIDE R6, R1, R2, R2; {AGAIN}",
    "by a shuffle": f"{LOAD}; .top: {MMA}; SHFL.BFLY PT, R5, R1, 0x1, 0x1f; {AGAIN}",
    "through a copy": f"{LOAD}; .top: {MMA}; FADD R1, R2, R3; MOV R4, R1; {AGAIN}",
    "on one path": f"{LOAD}; .top: {MMA}; @P1 BRA `(.end); {PACK}; .end: {AGAIN}",
    "reloaded only at times": f"{LOAD}; .top: {MMA}; {PACK}; @P1 {LOAD}; {AGAIN}",
    "inner loop": f".outer: {LOAD}; .top: {MMA}; {PACK}; {AGAIN}; @P1 BRA `(.outer)",
    "outer loop": f"{LOAD}; .outer: NOP; .top: {MMA}; {AGAIN}; {PACK}; @P1 BRA `(.outer)",
    "computed": f"HMUL2 R7, R1, R2; .top: {MMA}; {PACK}; {AGAIN}",
    "in a switch": f"{LOAD}; .top: {MMA}; BRX R2 -0x30; BRA `(.end); {PACK}; .end: {AGAIN}",
}
IN_FLIGHT = {
    "operand": f"{WGMMA}, gsb0; {PACK}; {WAIT}0x0",
    "sums written": f"{WGMMA}, gsb0; MOV R55, RZ; {WAIT}0x0",
    "sums read": f"{WGMMA}, gsb0; STS [R0], R30; {WAIT}0x0",
    "newest batch": f"{WGMMA}, gsb0; {WAIT}0x1; {PACK}; {WAIT}0x0",
    "open batch": f"{WGMMA}; {WAIT}0x0; {PACK}",
    "next iteration": f".top: {LOAD}; {WGMMA}, gsb0; {AGAIN}; {WAIT}0x0",
}
SOUND = {
    "kept": f"{LOAD}; .top: {MMA}; FADD R10, R4, R4; {AGAIN}; {PACK}",
    "loaded each time": f"{LOAD}; .top: {LOAD}; {MMA}; {PACK}; {AGAIN}",
    "prefetched": f"{LOAD}; .top: {MMA}; {LOAD}; {AGAIN}",
    "double buffer": f"{LOAD}; .top: LDS R1, [R0]; {MMA}; IMAD.MOV.U32 R4, RZ, RZ, R1; {AGAIN}",
    "computed ahead": f"{PACK}; .top: {MMA}; {PACK}; {AGAIN}",
    "zeroed": f"{LOAD}; .top: {MMA}; CS2R R4, SRZ; @P1 {LOAD}; {AGAIN}",
    "scratch after the loop": f".outer: {LOAD}; .top: {MMA}; {AGAIN}; {PACK}; @P1 BRA `(.outer)",
    "no loop": f"{LOAD}; @P0 BRA `(.far); .back: {MMA}; EXIT; .far: {PACK}; BRA `(.back)",
    "only read": f"{LOAD}; .top: {MMA}; FSETP.GT.AND P1, PT, R4, RZ, PT; STS [R5], R6; {AGAIN}",
    "waited for": f"{WGMMA}; {WGMMA}, gsb0; {WAIT}0x0; {PACK}; FADD R24, R24, R1",
    "older batch": f"{WGMMA}; {WGMMA}, gsb0; {OTHER_WGMMA}, gsb0; {WAIT}0x1; {PACK}; {WAIT}0x0",
}


@pytest.mark.parametrize("name", OVERWRITTEN)
def test_an_operand_overwritten_in_a_loop(name):
    assert hazards(OVERWRITTEN[name]) == ["operand overwritten in a loop"]


@pytest.mark.parametrize("name", IN_FLIGHT)
def test_a_register_used_while_its_wgmma_runs(name):
    assert hazards(IN_FLIGHT[name]) == ["register in flight"]


@pytest.mark.parametrize("name", SOUND)
def test_sound_code_raises_no_alarm(name):
    assert hazards(SOUND[name]) == []


@pytest.mark.parametrize(
    "program", ["", "what is this", f"{MMA}; BRA `(.nowhere)", "HMMA.NEW R0, R4, R8, R0"]
)
def test_what_cannot_be_read_is_refused(program):
    with pytest.raises(UnreadableCode):
        hazards(program)


def mutated(text, generator):
    for _ in range(generator.randint(1, 4)):
        start, source = generator.randrange(len(text) + 1), generator.randrange(len(text) + 1)
        splice = text[source : source + generator.randint(0, 40)]
        insertion = generator.choice(["", splice, splice, *"09,.;:@!`(\n\0é", "R999", "9" * 5000])
        text = text[:start] + insertion + text[start + generator.choice([0, 1, 8]) :]
    return text


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_listing_is_read_whole_or_refused(seed):
    generator = random.Random(seed)
    programs = [*OVERWRITTEN.values(), *IN_FLIGHT.values(), *SOUND.values()]
    refused, trials = 0, 1500
    for _ in range(trials):
        text = mutated(listing(generator.choice(programs)), generator)
        try:
            kernels = parse(text)
            for kernel in kernels:
                hazards_in(kernel)
        except UnreadableCode:
            refused += 1
            continue
        lines = [line for line in text.splitlines() if line.lstrip().startswith("/*")]
        assert sum(len(kernel.code) for kernel in kernels) == len(lines), text
    assert trials / 10 < refused < trials * 9 / 10
