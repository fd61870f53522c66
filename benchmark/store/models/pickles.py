"""Reading a pickle as an object graph, without importing or calling anything that it names."""

import pickletools
from typing import Any, cast

import numpy as np

from ctbench.store.models.graph import Name, Node, convert_nodes

LITERAL_OPCODES = {
    "BININT", "BININT1", "BININT2", "LONG1", "LONG4", "BINFLOAT", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8",
    "SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8",
}  # fmt: skip
CONSTANT_OPCODES = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
CONTAINER_OPCODES = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
# How many values each opcode takes from the stack. Those with a mark take all that follow it.
OPERAND_COUNTS = {
    "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2, "STACK_GLOBAL": 2, "REDUCE": 2, "NEWOBJ": 2,
    "NEWOBJ_EX": 3, "BUILD": 1, "POP": 1,
}  # fmt: skip


def parse_pickle(pickled: bytes) -> Any:
    """Return the graph of `pickled` (protocol 4 or 5), with NumPy's arrays and LightGBM's model text as data."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: list[Any] = []
    for opcode, argument, _ in pickletools.genops(pickled):
        name = opcode.name
        if name in LITERAL_OPCODES:
            stack.append(argument)
        elif name == "MEMOIZE":
            memo.append(stack[-1])
        elif name in ("BINGET", "LONG_BINGET"):
            stack.append(memo[int(argument or 0)])
        elif name == "MARK":
            marks.append(len(stack))
        elif name not in ("PROTO", "FRAME", "READONLY_BUFFER", "STOP"):
            has_mark = pickletools.markobject in opcode.stack_before
            start = marks.pop() if has_mark else len(stack) - OPERAND_COUNTS.get(name, 0)
            operands, stack[start:] = stack[start:], []
            _apply_opcode(name, operands, stack)
    return convert_nodes(stack.pop(), _convert_library_data)


def _apply_opcode(name: str, operands: list[Any], stack: list[Any]) -> None:
    target: Any = stack[-1] if stack else None
    match name:
        case _ if name in CONSTANT_OPCODES:
            stack.append(CONSTANT_OPCODES[name])
        case _ if name in CONTAINER_OPCODES:
            stack.append(CONTAINER_OPCODES[name]())
        case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
            stack.append(tuple(operands))
        case "FROZENSET":
            stack.append(frozenset(operands))
        case "APPEND" | "APPENDS":
            (target.items if isinstance(target, Node) else target).extend(operands)
        case "SETITEM" | "SETITEMS":
            pairs = zip(operands[::2], operands[1::2], strict=True)
            (target.pairs if isinstance(target, Node) else target).update(pairs)
        case "ADDITEMS":
            target.update(operands)
        case "STACK_GLOBAL":
            stack.append(Name(":".join(operands)))
        case "REDUCE" | "NEWOBJ":
            stack.append(Node(operands[0], operands[1], is_call=name == "REDUCE"))
        case "NEWOBJ_EX":
            stack.append(Node.from_call("copyreg:__newobj_ex__", *operands))
        case "BUILD" if isinstance(target, Node):
            target.state = operands[0]
        case "POP" | "POP_MARK":
            match operands:  # a state setter is written as a call whose result is discarded
                case [Node(factory=setter, arguments=(Node() as owner, state))] if owner is target:
                    owner.state_setter, owner.state = setter, state
        case _:
            raise ValueError(f"unsupported pickle opcode {name}")


def _convert_library_data(node: Node) -> Any:
    """Return plain data for a node of NumPy or LightGBM. Any other node, or an unusual one, is left as it is.

    NumPy's own unpickling is avoided, because it can be made to read raw bytes as pointers to objects.
    """
    module, _, name = node.factory_name.partition(":")
    match module.partition(".")[0], name, node.arguments, node.state:
        case "numpy", "dtype", (str(code), *_), (3, *_):
            dtype = _build_dtype(code, *node.state[1:6])
            return node if dtype is None or dtype.hasobject else dtype
        case "numpy", "scalar", (np.dtype() as dtype, bytes(buffer)), None if dtype.itemsize:
            return np.frombuffer(buffer, dtype)[0]
        case "numpy", "_frombuffer", (buffer, np.dtype() as dtype, shape, "K", tuple(axes)), None:
            return _build_array(buffer, dtype, shape, False).transpose(axes)
        case "numpy", "_frombuffer", (buffer, np.dtype() as dtype, shape, order, *_), None:
            return _build_array(buffer, dtype, shape, order == "F")
        case "numpy", "_reconstruct", (Name("numpy:ndarray"), *_), (1, shape, dtype, is_fortran, data):
            array = _build_array(data, dtype, shape, is_fortran)
            return node if array is None else array
        case "numpy", "_mareconstruct", (Name("numpy.ma:MaskedArray"), *_), (1, shape, dtype, False, data, mask, _):
            array, mask = _build_array(data, dtype, shape, False), _build_array(mask, np.dtype(bool), shape, False)
            return node if array is None else Node.from_call("masked_array", array, mask)
        case "lightgbm", "Booster", (), {"_handle": str(model_text), "best_iteration": best_iteration}:
            return Node.from_call("lightgbm_booster", model_text, best_iteration)
    return node


def _build_dtype(
    code: str, byte_order: Any, subarray: Any, names: Any, members: Any, item_size: int
) -> np.dtype[Any] | None:
    """Return the dtype with this pickled state, or None if a part of it is not plain data."""
    parts = [subarray] if subarray else [members[name] for name in names or ()]
    if not all(isinstance(part[0], np.dtype) for part in parts):
        return None
    if subarray:
        return np.dtype(tuple(subarray))
    if names:
        formats, offsets = [part[0] for part in parts], [part[1] for part in parts]
        titles = [part[2] if part[2:] else None for part in parts]
        layout: Any = {"names": names, "formats": formats, "offsets": offsets, "titles": titles, "itemsize": item_size}
        return cast(np.dtype[Any], np.dtype(layout))
    return np.dtype(code).newbyteorder("=" if byte_order == "<" and np.little_endian else byte_order)


def _build_array(data: Any, dtype: Any, shape: Any, is_fortran: bool) -> Any:
    match dtype:
        case np.dtype():
            return np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran else "C").copy(order="K")
        case Node(arguments=("O8", *_)):
            return Node.from_call("object_array", data, shape)
    return None
