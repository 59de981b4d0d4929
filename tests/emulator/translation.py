"""From a kernel's PTX to a C++ function that runs one thread up to its next pause.

An instruction that is not known here raises `NotImplementedError`.
"""

import re
from dataclasses import dataclass

# The result of an instruction, from its operands. These first ones wrap around, so they are
# computed without a sign.
WRAPPING = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "mad": "{0} * {1} + {2}",
    "neg": "-{0}",
    "not": "~{0}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
}
SIGNED = {
    "mov": "{0}",
    "abs": "{0} < 0 ? -{0} : {0}",
    "div": "{0} / {1}",
    "rem": "{0} % {1}",
    "rcp": "1 / {0}",
    "fma": "fused({0}, {1}, {2})",
    "max": "max({0}, {1})",
    "min": "min({0}, {1})",
    "ex2": "__builtin_exp2f({0})",
    "lg2": "__builtin_log2f({0})",
    "prmt": "permute({0}, {1}, {2})",
}
COMPARISONS = {
    **{"eq": "{0} == {1}", "ne": "{0} < {1} || {0} > {1}", "nan": "{0} != {0} || {1} != {1}"},
    **{"lt": "{0} < {1}", "le": "{0} <= {1}", "gt": "{0} > {1}", "ge": "{0} >= {1}"},
    # Unordered: true of a NaN.
    **{"ltu": "!({0} >= {1})", "leu": "!({0} > {1})", "gtu": "!({0} <= {1})"},
    **{"geu": "!({0} < {1})", "neu": "{0} != {1}", "equ": "!({0} < {1} || {0} > {1})"},
}
SPECIAL_REGISTERS = {
    "%tid.x": "t.tid",
    "%laneid": "(t.tid % WARP_SIZE)",
    "global_smem": "0",
    **{f"%{n}.{axis}": f"t.{n}[{k}]" for n in ("ctaid", "nctaid") for k, axis in enumerate("xyz")},
}


@dataclass
class Instruction:
    """Such as `@%p1 ld.global.b32 %r2, [%rd3 + 4]`, less its guard."""

    name: str
    modifiers: list[str]
    operands: list[str]
    line: int  # in the kernel's Python source

    @property
    def type(self):
        return self.modifiers[-1]

    @property
    def width(self):
        return int(self.type[1:])

    @property
    def unsigned(self):
        return f"u{self.width}" if self.type[0] in "bsu" else self.type

    @property
    def space(self):
        return "SHARED" if any(m.startswith("shared") for m in self.modifiers) else "GLOBAL"


def translate(ptx, without_barriers_at=()):
    """The C++ source, and how many registers a thread needs. Barriers are named by source line."""
    translator = _Translator(without_barriers_at)
    body = "\n".join(map(translator.statement, _statements(ptx)))
    cases = "".join(f"case {n}: goto pause_{n};\n" for n in range(1, translator.pauses + 1))
    head = '#include "machine.h"\nextern "C" void kernel(Thread& t) {\nu64* r = t.r;\n'
    return f"{head}switch (t.resume_at) {{\n{cases}}}\n{body}\n}}\n", len(translator.registers)


def _statements(ptx):
    """Each label or instruction, with the last line of our own source that was named before it."""
    ours = {n for n, path in re.findall(r'\.file\s+(\d+) "(.*?)"', ptx) if "/triton/" not in path}
    body, line = ptx[ptx.index("\n{", ptx.index(".entry")) : ptx.index("$L__func_end")], 0
    for text in re.sub(r"//.*", "", body).splitlines():
        if place := re.match(r"\s*\.loc\s+(\d+) (\d+)", text):
            line = int(place[2]) if place[1] in ours and place[2] != "0" else line
            continue
        for part in text.split(";"):
            if (part := part.lstrip("{} \t").rstrip()) and not part.startswith("."):
                yield part, line


def _members(vector):
    return [member.strip() for member in vector.strip("{} ").split(",")]


class _Translator:
    """The method `on_NAME` gives the C++ for the instruction NAME."""

    def __init__(self, without_barriers_at):
        self.registers, self.pauses, self.without_barriers_at = {}, 0, without_barriers_at

    def statement(self, statement):
        text, line = statement
        if label := re.fullmatch(r"\$(\w+):", text):
            return f"{label[1]}:;"
        guard, opcode, rest = re.fullmatch(r"(?:@(\S+)\s+)?(\S+)\s*(.*)", text).groups()
        name, *modifiers = opcode.split(".")
        operands = [part.strip() for part in re.findall(r"\s*(\{.*?\}|\[.*?\]|[^,]+)", rest)]
        translation = getattr(self, f"on_{name}", self.arithmetic)
        code = translation(Instruction(name, modifiers, operands, line))
        return f"if ({self.raw(guard)} & 1) {{ {code} }}" if guard else f"{{ {code} }}"

    def raw(self, operand):
        """The bits of a register, a constant or an address."""
        if operand in SPECIAL_REGISTERS:
            return SPECIAL_REGISTERS[operand]
        if operand.startswith("["):
            return "(" + " + ".join(self.raw(p.strip()) for p in operand[1:-1].split("+")) + ")"
        if operand.startswith("!"):
            return f"~{self.raw(operand[1:])}"
        if re.fullmatch(r"0[fd][0-9A-F]{8,}", operand):
            return f"0x{operand[2:]}ull"
        if re.match(r"-?\d", operand):
            return f"u64({operand.rstrip('U')}ull)"
        return f"r[{self.registers.setdefault(operand, len(self.registers))}]"

    def value(self, operand, type):
        bits = self.raw(operand)
        return f"({bits} & 1)" if type == "pred" else f"as<{type}>({bits})"

    def inputs(self, i, type):
        values = [self.value(operand, type) for operand in i.operands[1:]]
        return [f"flush({value})" for value in values] if "ftz" in i.modifiers else values

    def result(self, i, expression, type):
        if type == "pred":
            expression = f"({expression}) & 1"
        elif "ftz" in i.modifiers:
            expression = f"flush<{type}>({expression})"
        return f"{self.raw(i.operands[0])} = bits<{type}>({expression});"

    def pause(self, i, state, offer="0"):
        self.pauses += 1
        leaving = f"t.state = {state}; t.resume_at = {self.pauses}; t.line = {i.line};"
        return f"t.offer = {offer}; {leaving} return; pause_{self.pauses}:;"

    def arithmetic(self, i):
        if i.name not in WRAPPING | SIGNED or {"sat", "cc", "NaN"} & set(i.modifiers):
            raise NotImplementedError(i)
        if "wide" in i.modifiers:
            wide = f"u{2 * i.width}"
            values = [f"{wide}({value})" for value in self.inputs(i, i.type)[:2]]
            values += self.inputs(i, wide)[2:]
            return self.result(i, WRAPPING[i.name].format(*values), wide)
        if "hi" in i.modifiers:
            first, second = self.inputs(i, i.type)
            return self.result(i, f"__int128({first}) * {second} >> {i.width}", i.type)
        type = i.unsigned if i.name in WRAPPING else i.type
        return self.result(i, (WRAPPING | SIGNED)[i.name].format(*self.inputs(i, type)), type)

    def on_mov(self, i):
        """It also splits a register into several, and joins several into one."""
        targets, sources = map(_members, i.operands)
        if len(targets) == len(sources):
            return self.arithmetic(i)
        width = i.width // max(len(targets), len(sources))
        if len(sources) > 1:
            parts = (f"u64(u{width}({self.raw(s)})) << {k * width}" for k, s in enumerate(sources))
            return self.result(i, " | ".join(parts), i.type)
        parts = (f"{self.raw(t)} = u{width}(all >> {k * width});" for k, t in enumerate(targets))
        return f"u64 all = {self.raw(sources[0])}; {' '.join(parts)}"

    def on_cvt(self, i):
        *rounding, target, source = i.modifiers
        if set(rounding) - {"rn"}:
            raise NotImplementedError(i)
        # A register may be wider than the type, and is then filled by the type's sign.
        wide = target if target[0] == "f" else f"{target[0]}64"
        return self.result(i, f"{target}({self.value(i.operands[1], source)})", wide)

    def on_setp(self, i):
        first, second = self.inputs(i, i.type)
        return self.result(i, COMPARISONS[i.modifiers[0]].format(first, second), "pred")

    def on_selp(self, i):
        return "{0} = {3} & 1 ? {1} : {2};".format(*map(self.raw, i.operands))

    def on_shl(self, i):
        value, by = self.value(i.operands[1], i.unsigned), self.value(i.operands[2], "u32")
        return self.result(i, f"{by} < {i.width} ? {value} << {by} : 0", i.unsigned)

    def on_shr(self, i):
        value, by = self.value(i.operands[1], i.type), self.value(i.operands[2], "u32")
        return self.result(i, f"{by} < {i.width} ? {value} >> {by} : -({value} < 0)", i.type)

    def on_bfe(self, i):
        value, (start, count) = self.value(i.operands[1], i.unsigned), map(int, i.operands[2:])
        at_top = f"{i.type}({value} << {i.width - start - count})"
        return self.result(i, f"{at_top} >> {i.width - count}", i.type)

    def on_bra(self, i):
        return f"goto {i.operands[0].lstrip('$')};"

    def on_ret(self, i):
        return "t.state = DONE; t.resume_at = 0; return;"

    def on_bar(self, i):
        if "warp" in i.modifiers:
            return self.pause(i, "AT_WARP_BARRIER")
        return "" if i.line in self.without_barriers_at else self.pause(i, "AT_BARRIER")

    on_barrier = on_bar

    def on_shfl(self, i):
        source, other, clamp = map(self.raw, i.operands[1:4])
        if clamp != self.raw("31"):
            raise NotImplementedError(i)
        lane = {"bfly": f"(t.tid ^ {other})", "idx": other}[i.modifiers[1]]
        taken = self.result(i, f"t.offers[{lane} % WARP_SIZE]", "u32")
        return self.pause(i, "EXCHANGING", source) + taken

    def on_redux(self, i):
        combined = (WRAPPING | SIGNED)[i.modifiers[1]].format("all", f"as<{i.type}>(t.offers[k])")
        return (
            f"{self.pause(i, 'EXCHANGING', self.raw(i.operands[1]))}"
            f"{i.type} all = as<{i.type}>(t.offers[0]);"
            f"for (int k = 1; k < WARP_SIZE; k++) all = {combined};"
            f"{self.result(i, 'all', i.type)}"
        )

    def on_ld(self, i):
        wide = i.type if i.type[0] == "s" else i.unsigned.replace("f", "u")
        if "param" in i.modifiers:
            number = re.search(r"param_(\d+)", i.operands[1])[1]
            return f"{self.raw(i.operands[0])} = {wide}(t.parameters[{number}]);"
        code = "{register} = " + wide + "(load(t, {place}, {line}));"
        return self.transfer(i, *i.operands[:2], code)

    def on_st(self, i):
        return self.transfer(i, *i.operands[1::-1], "store(t, {place}, {register}, {line});")

    def transfer(self, i, vector, address, code):
        size, members = i.width // 8, _members(vector)
        moves = (
            code.format(
                register=self.raw(m), place=f"{i.space}, at + {k * size}, {size}", line=i.line
            )
            for k, m in enumerate(members)
        )
        check = f"check_alignment(at, {size * len(members)}, {i.line});"
        return f"u64 at = {self.raw(address)}; {check} {' '.join(moves)}"

    def on_atom(self, i):
        if i.space != "GLOBAL" or "add" not in i.modifiers or len(_members(i.operands[0])) > 1:
            raise NotImplementedError(i)
        _, address, added = i.operands[:3]
        return (
            f"auto cell = ({i.type}*)atomically(t, {self.raw(address)}, {i.width // 8}, {i.line});"
            f"auto old = *cell; *cell += {self.value(added, i.type)};"
            f"{self.result(i, 'old', i.type)}"
        )

    def on_red(self, i):
        return self.on_atom(Instruction("atom", i.modifiers, ["_", *i.operands], i.line))

    def on_ldmatrix(self, i):
        vector, address = i.operands
        code = self.pause(i, "EXCHANGING", self.raw(address))
        for register, halves in self.matrix_places(i, vector):
            low, high = (f"load(t, SHARED, {half}, 2, {i.line})" for half in halves)
            code += f"{register} = {low} | {high} << 16;"
        return code

    def on_stmatrix(self, i):
        address, vector = i.operands
        code = self.pause(i, "EXCHANGING", self.raw(address))
        for register, halves in self.matrix_places(i, vector):
            for k, half in enumerate(halves):
                code += f"store(t, SHARED, {half}, 2, {register} >> {16 * k}, {i.line});"
        return code

    def matrix_places(self, i, vector):
        """A warp moves 8 x 8 matrices of 16-bit values. Eight lanes name each one's rows, and
        every lane has two neighbouring values of it in a register."""
        for matrix, register in enumerate(_members(vector)):
            places = [("t.tid % WARP_SIZE / 4", f"t.tid % 4 * 2 + {half}") for half in (0, 1)]
            places = [place[::-1] for place in places] if "trans" in i.modifiers else places
            halves = [f"t.offers[{8 * matrix} + {row}] + 2 * ({column})" for row, column in places]
            yield self.raw(register), halves
