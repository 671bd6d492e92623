"""NVIDIA's driver with no card. It runs PTX, one instruction at a time, on the CPU's memory.

It knows the instructions that our kernels use, and fails on any other. Every load and store is
checked against the tensors that were passed.
"""

import ctypes
import math
import operator
import re
import struct
from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

import numpy as np

from mvedit_core.splats.render.kernels import driver

F = np.float32
C_TYPES = {"f32": ctypes.c_float, "u8": ctypes.c_uint8, "s32": ctypes.c_int32}
C_TYPES |= {"u32": ctypes.c_uint32, "u64": ctypes.c_uint64}
ARITHMETIC = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor")},
    **{"and": operator.and_, "or": operator.or_, "shl": operator.lshift, "shr": operator.rshift},
    **{"mov": lambda a: a, "cvta": lambda a: a, "min": min, "max": max},
    "not": lambda a: not a if isinstance(a, bool) else ~a,
    "div": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "rem": lambda a, b: abs(a) % abs(b) * (-1 if a < 0 else 1),
}
FLOATING = ARITHMETIC | {"div": operator.truediv, "min": np.fmin, "max": np.fmax}
FLOATING |= {"ex2": np.exp2, "lg2": np.log2, "sqrt": np.sqrt, "rsqrt": lambda a: 1 / np.sqrt(a)}
# Each integer type's mask, and the value of its sign bit.
INTEGERS = {
    f"{letter}{bits}": (2**bits - 1, 2 ** (bits - 1) * (letter == "s"))
    for letter in "bsu"
    for bits in (8, 16, 32, 64)
}


def as_type(value, kind):
    """A register's bits, read as that type."""
    if kind == "f32":
        return value if type(value) is F else np.uint32(value % 2**32).view(F)
    if kind == "pred":
        return bool(value)
    mask, sign = INTEGERS[kind]
    bits = int(value.view(np.uint32)) if type(value) is F else value
    return ((bits & mask) ^ sign) - sign


@cache
def literal(word):
    if word.startswith("0f"):
        return F(struct.unpack(">f", bytes.fromhex(word[2:]))[0])
    return int(word, 0)


@cache
def parsed(text):
    """The parameters' types, the instructions and the labels' places."""
    instructions, labels = [], {}
    # An inner block declares predicates of its own, under names that are also used outside it.
    text = re.sub(r"(?s)\t\{.*?\}", lambda block: block[0].replace("%p", "%inner"), text)
    for line in text[text.index("\n{") :].splitlines():
        if (line := line.strip()).endswith(":"):
            labels[line[:-1]] = len(instructions)
        elif found := re.fullmatch(r"(?:@(\S+)\s+)?([a-z][\w.]*)\s*(.*);", line):
            name, *words = found[2].split(".")
            out, *inputs = re.split(r",\s*(?![^{]*\})", found[3])
            instructions.append((found[1], name, words, out, inputs))
    return re.findall(r"\.param \.(\w+) ", text), instructions, labels


def computed(name, words, read):
    """The result of an instruction that touches only registers. `read(kind)` gives its inputs."""
    kind = words[-1]
    if name == "setp":
        a, b = read(kind)
        if kind == "f32" and (math.isnan(a) or math.isnan(b)):
            return words[0].endswith("u")
        return getattr(operator, words[0][:2])(a, b)
    if name == "cvt":
        (value,), target = read(kind), words[-2]
        if target == "f32":
            return F(np.clip(np.nan_to_num(value), 0, 1) if "sat" in words else value)
        return as_type(int(np.nan_to_num(value)) if kind == "f32" else value, target)
    if name == "fma":
        a, b, c = map(float, read(kind))
        rounded = F(exact := a * b + c)
        is_too_high = "rm" in words and float(rounded) > exact
        return np.nextafter(rounded, F(-np.inf)) if is_too_high else rounded
    value = (FLOATING if kind == "f32" else ARITHMETIC)[name](*read(kind))
    return value if "wide" in words else as_type(value, kind)


def thread(text, registers, memory):
    """Pauses with its own value at a barrier or a warp operation, and is sent everyone's."""
    (_, instructions, labels), at = parsed(text), 0

    def value_of(word):
        return registers[word] if word in registers else literal(word)

    def cell(place, kind, index=0):
        base, _, offset = place[1:-1].partition("+")
        size = ctypes.sizeof(C_TYPES[kind])
        address = (value_of(base) + int(offset or 0) + index * size) % 2**64
        assert any(start <= address <= end - size for start, end in memory), "out of bounds"
        return C_TYPES[kind].from_address(address)

    def cells(place, kind, vector):
        """Each register of a vector, such as {%f1, %f2}, or the only one, with its memory."""
        names = vector.strip("{}").split(", ")
        found = [cell(place, kind, index) for index in range(len(names))]
        assert ctypes.addressof(found[0]) % (len(names) * ctypes.sizeof(found[0])) == 0, (
            "misaligned"
        )
        return zip(names, found, strict=True)

    while True:
        guard, name, words, out, inputs = instructions[at]
        at += 1
        if guard and registers[guard.lstrip("!")] == guard.startswith("!"):
            continue
        if name == "ret":
            return
        if name == "bra":
            at = labels[out]
        elif name == "ld" and words[0] == "param":
            value = registers[inputs[0][1:-1]]
            registers[out] = F(value) if words[-1] == "f32" else value
        elif name == "ld":
            for register, source in cells(inputs[0], words[-1], out):
                registers[register] = F(source.value) if words[-1] == "f32" else source.value
        elif name == "st":
            for register, target in cells(out, words[-1], inputs[0]):
                target.value = as_type(value_of(register), words[-1])
        elif name == "atom":
            cell(inputs[0], "f32").value += as_type(value_of(inputs[1]), "f32")
        elif name == "selp":
            registers[out] = value_of(inputs[0 if registers[inputs[2]] else 1])
        elif (name, words[0]) == ("bar", "sync"):
            yield None
        elif name in {"bar", "vote"}:
            registers[out] = any((yield registers[inputs[name == "bar"]]))
        elif name == "shfl":
            everyones = yield value_of(inputs[0])
            registers[out.split("|")[0]] = everyones[registers["%tid.x"] ^ value_of(inputs[1])]
        else:
            registers[out] = computed(
                name, words, lambda kind, given=inputs: [as_type(value_of(x), kind) for x in given]
            )


def run_block(text, registers, shape, memory):
    arrays = {
        name: np.full(int(size) // 4, np.nan, F)
        for name, size in re.findall(r"\.shared .* (\w+)\[(\d+)\]", text)
    } | {
        name: np.array(content.split(", "), np.uint8)
        for name, content in re.findall(r"\.const .* (\w+)\[\d+\] = \{(.*)\}", text)
    }
    registers = registers | {name: array.ctypes.data for name, array in arrays.items()}
    memory = [*memory, *((x.ctypes.data, x.ctypes.data + x.nbytes) for x in arrays.values())]
    running = [
        thread(text, registers | {"%tid.x": x, "%tid.y": y}, memory) for x, y in np.ndindex(shape)
    ]
    threads = len(running)
    values = None
    while running:
        paused = {}
        for each in running:
            try:
                paused[each] = each.send(values)
            except StopIteration:
                continue
        assert len(paused) in {0, threads}, "some threads ended while others waited for them"
        running, values = list(paused), list(paused.values())


class PretendDriver:
    """Each function returns 0, for success, as the real ones do."""

    def __init__(self):
        self.handles, self.contexts, self.launched = [None], [], []

    def _give(self, out, thing):
        out._obj.value = len(self.handles)
        self.handles.append(thing)
        return 0

    def cuInit(self, flags):
        return 0

    def cuDeviceGet(self, out, index):
        return self._give(out, "card")

    def cuDevicePrimaryCtxRetain(self, out, card):
        return self._give(out, f"context of {self.handles[card.value]}")

    def cuCtxPushCurrent_v2(self, context):
        return self.contexts.append(self.handles[context.value]) or 0

    def cuCtxPopCurrent_v2(self, out):
        return self._give(out, self.contexts.pop())

    def cuModuleLoadData(self, out, text):
        assert self.contexts == ["context of card"]
        return self._give(out, text.decode("ascii"))

    def cuModuleGetFunction(self, out, module, name):
        assert f".entry {name.decode()}(" in self.handles[module.value]
        return self._give(out, (name.decode(), self.handles[module.value]))

    def cuLaunchKernel(self, function, columns, rows, depth, x, y, z, shared, *more):
        _, pointers, extra = more
        assert self.contexts == ["context of card"]
        assert (depth, z, shared, extra) == (1, 1, 0, None)
        assert 0 < x * y <= 1024
        assert columns > 0
        assert 0 < rows < 2**16
        name, text = self.handles[function.value]
        values = [
            C_TYPES[kind].from_address(pointer).value
            for kind, pointer in zip(parsed(text)[0], pointers, strict=True)
        ]
        memory, at = [], 0
        for argument in re.findall("// arguments: (.*)", text)[0].split():
            if "[" in argument:
                count, size, start = values[at + 2 : at + 5]
                memory.append((start, start + count * size))
                at += 5 + 2 * int(argument[-2])
            else:
                at += int(argument[7:-1]) if argument.startswith("floats") else 1
        registers = {f"{name}_param_{number}": value for number, value in enumerate(values)}
        registers |= {"%ntid.x": x, "%ntid.y": y, "%nctaid.x": columns}
        with np.errstate(all="ignore"):
            for row, column in np.ndindex(rows, columns):
                run_block(text, registers | {"%ctaid.x": column, "%ctaid.y": row}, (x, y), memory)
        self.launched.append(name)
        return 0


@contextmanager
def pretend_driver():
    """While it lasts, the GPU rasteriser runs on CPU tensors."""
    pretend = PretendDriver()
    with patch.multiple(driver, _driver=lambda: pretend, _place_of=lambda tensor: (0, 0)):
        try:
            yield pretend
        finally:
            driver._context.cache_clear()
            driver._kernel.cache_clear()
