"""Load a pickle of built-in containers and numeric arrays, without calling anything that it names.

`pickletools.genops` decodes the opcodes, and this module executes those that build data. A
restricted `pickle.Unpickler` is not sufficient: one corrupt memo index makes it allocate gigabytes,
and a dict key of deeply nested tuples crashes it. NumPy's constructors could build an object array
from raw bytes, so their calls are only recorded, and `build_array` validates each record.
"""

import io
import pickletools
import re
from dataclasses import dataclass
from pickle import UnpicklingError
from typing import Any

import numpy as np

from orthofuse._numeric.arrays import Floats

_ALLOWED_GLOBALS = {
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy.core.multiarray", "_reconstruct"),
    ("numpy.core.multiarray", "scalar"),
    ("numpy.core.numeric", "_frombuffer"),
    ("collections", "OrderedDict"),
    # Protocol 2 encodes bytes as calls.
    ("__builtin__", "bytes"),
    ("_codecs", "encode"),
}
# Opcodes that push their decoded argument.
_LITERAL_OPCODES = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4"),
    *("FLOAT", "BINFLOAT", "STRING", "UNICODE"),
    *("SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8"),
    *("SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
_NUMERIC_DTYPE = "f[248]|[iu][1248]"
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_OPERAND_COUNTS = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2}


@dataclass(slots=True, eq=False, repr=False)
class _Call:
    """A call of an allowed global, and the state that the pickle sets on its result."""

    name: str
    arguments: object = None
    state: object = None


def load_pickle(data: bytes, name: object) -> object:
    """Return a pickle's content, in which each array is a record for `build_array`.

    NumPy scalars become Python numbers and strings.

    Raises
    ------
    ValueError
        If `data` is corrupt, or holds another type. The message starts with `name`.
    """
    # Unlike a file, BytesIO does not allocate the requested length, which may be corrupt.
    file = io.BytesIO(data)
    try:
        return _execute_opcodes(file)
    except UnpicklingError as error:
        cause = str(error)
    except AttributeError, LookupError, TypeError, ValueError:
        cause = "it is truncated" if file.tell() == len(data) else "it is corrupt or not a pickle"
    raise ValueError(f"{name}, near byte {file.tell()}: cannot load the pickle: {cause}")


def _execute_opcodes(file: io.BytesIO) -> object:
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[object, object] = {}

    def pop_operands(opcode: str) -> list[Any]:
        start = len(stack) - _OPERAND_COUNTS[opcode] if opcode in _OPERAND_COUNTS else marks.pop()
        operands, stack[start:] = stack[start:], []
        return operands

    for opcode, argument, _ in pickletools.genops(file):
        match name := opcode.name:
            case "MEMOIZE" | "PUT" | "BINPUT" | "LONG_BINPUT":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case _ if name in _LITERAL_OPCODES:
                stack.append(argument)
            case _ if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(pop_operands(name)))
            case "MARK":
                marks.append(len(stack))
            case "REDUCE":
                arguments, function = stack.pop(), stack.pop().name
                stack.append(_record_call(function, arguments))
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case "LIST":
                stack.append(pop_operands(name))
            case "EMPTY_LIST":
                stack.append([])
            case "EMPTY_DICT":
                stack.append({})
            case "APPEND" | "APPENDS":
                items = pop_operands(name)
                list.extend(stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items = pop_operands(name)
                if any(type(key) is tuple for key in items[::2]):
                    raise UnpicklingError("it has a tuple as a key")
                dict.update(stack[-1], zip(items[::2], items[1::2], strict=True))
            case "GLOBAL":
                stack.append(_resolve_global(*str(argument).split(" ")))
            case "STACK_GLOBAL":
                stack[-2:] = [_resolve_global(*stack[-2:])]
            case "PROTO" | "FRAME" | "READONLY_BUFFER" | "STOP":
                pass
            case _:
                raise UnpicklingError(
                    f"it has the opcode {name}, but only dicts, lists, tuples and NumPy arrays "
                    "are allowed"
                )
    return stack.pop()


def _record_call(function: str, arguments: object) -> object:
    match function, arguments:
        case "OrderedDict", _:
            return {}
        case "bytes", _:
            return b""
        case "encode", (str(text), _):
            return text.encode("latin1")
        case "scalar", (
            _Call("dtype", (str(code), *_), (_, "<" | ">" | "|" as order, *_)),
            bytes(data),
        ):
            if re.fullmatch(f"{_NUMERIC_DTYPE}|b1|U[0-9]{{1,4}}", code):
                return np.frombuffer(data, order + code).item()
    return _Call(function, arguments)


def _resolve_global(module: object, name: object) -> _Call:
    if not (isinstance(module, str) and isinstance(name, str)):
        raise UnpicklingError("the name of a global is not a string")
    if (module.replace("numpy._core", "numpy.core"), name) not in _ALLOWED_GLOBALS:
        raise UnpicklingError(
            f"it refers to {module}.{name}, but only plain containers and NumPy arrays are allowed"
        )
    return _Call(name)


def build_array(record: object) -> Floats:
    """Build the float64 array that a record from `load_pickle` describes.

    An empty list is an empty array.

    Raises
    ------
    ValueError
        If `record` is not a well-formed numeric array.
    """
    match record:
        case []:
            return np.empty(0)
        case _Call("_reconstruct", state=(_, shape, dtype, is_fortran, data)):
            order, axes = "F" if is_fortran else "C", None
        case _Call("_frombuffer", (data, dtype, shape, order)):
            axes = None
        case _Call("_frombuffer", (data, dtype, shape, "K", tuple(axes))):
            order = "C"
        case _:
            raise ValueError("expected a NumPy array")
    match dtype:
        case _Call("dtype", (str(code), *_), (_, "<" | ">" | "|" as byte_order, *_)):
            if not re.fullmatch(_NUMERIC_DTYPE, code):
                raise ValueError(f"expected an array of numbers, got dtype {code[:8]!r}")
        case _:
            raise ValueError("the array's dtype is corrupt")
    try:
        array = np.frombuffer(data, byte_order + code).reshape(shape, order=order)  # type: ignore[call-overload]
        with np.errstate(invalid="ignore"):
            return np.asarray(array.transpose(axes) if axes else array, np.float64)
    except TypeError, ValueError, OverflowError:
        raise ValueError("the array's data does not match its shape") from None
