"""A checksum of a user's function or object, which changes when it is edited but not with its comments."""

import functools
import sys
import zlib
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType

import numpy as np

#: What Python itself keeps in a class, and what says nothing of its behaviour.
_INCIDENTAL = ("__doc__", "__firstlineno__", "__module__", "__qualname__", "__static_attributes__")


def code_checksum(part: object) -> int:
    """Of its bytecode and plain data, and those of the user's other code that it names."""
    checksum = 0
    for ingredient in _ingredients(part, {}):
        checksum = zlib.crc32(repr(ingredient).encode(), checksum)
    return checksum


def _ingredients(part: object, seen: dict[int, object]) -> Iterator[object]:
    if isinstance(part, bool | int | float | str | bytes | np.generic):
        yield part
    elif isinstance(part, np.ndarray):
        yield part.shape, part.dtype.hasobject or zlib.crc32(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
    elif id(part) not in seen:
        seen[id(part)] = part  # held, so that its id is not used again
        for member in _members(part):
            yield from _ingredients(member, seen)


def _members(part: object) -> list[object]:
    if isinstance(part, tuple | list):
        return list(part)
    if isinstance(part, dict):
        return list(part.items())
    if isinstance(part, CodeType):
        return [part.co_code, part.co_names, part.co_consts]
    if isinstance(part, MethodType):
        return [part.__func__, part.__self__]
    if isinstance(part, staticmethod | classmethod):
        return [part.__func__]
    if isinstance(part, property):
        return [part.fget]
    if isinstance(part, functools.partial):
        return [part.func, part.args, part.keywords]
    if isinstance(part, ModuleType) or not _is_users(part):
        return []
    if isinstance(part, FunctionType):
        return [part.__code__, part.__defaults__, part.__kwdefaults__, *_enclosed(part), *_named_by(part)]
    bases = part.__bases__ if isinstance(part, type) else [type(part)]
    fields = getattr(part, "__dict__", {})  # an object with slots has none
    return [*bases, *(value for name, value in fields.items() if name not in _INCIDENTAL)]


def _enclosed(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # a variable that has no value yet
            continue


def _named_by(function: FunctionType) -> list[object]:
    """Its globals, and what it takes from the user's modules."""
    codes, names = [function.__code__], list[str]()
    for code in codes:
        names += code.co_names
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    found = [function.__globals__.get(name) for name in names]
    modules = [value for value in found if isinstance(value, ModuleType) and _is_users(value)]
    return found + [vars(module).get(name) for module in modules for name in names]


def _is_users(part: object) -> bool:
    """Whether it is defined outside mpidec, Python and the installed packages."""
    if isinstance(part, ModuleType):
        name = part.__name__
    else:
        name = part.__module__ if isinstance(part, type | FunctionType) else type(part).__module__
    file = getattr(sys.modules.get(name), "__file__", None) or ""  # an interactive session has none
    return str(name).partition(".")[0] not in ("mpidec", *sys.stdlib_module_names) and "site-packages" not in file
