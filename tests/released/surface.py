"""Prints all that a program could use of a release: its modules, names, signatures and flags.

    git worktree add ../release COMMIT
    PYTHONPATH=../release/builder python surface.py > COMMIT/surface.txt

A name is public if the module defines it, and it has no leading underscore. In a signature, `=`
marks a parameter that has a default. `A < module:B` says that A is a subclass of B.
"""

import argparse
import ast
import contextlib
import importlib
import inspect
import sys
from pathlib import Path
from unittest import mock

PACKAGES = ("imgbuild", "imgbuild_forge", "imgbuild_pod")
PROGRAMS = (
    "imgbuild.cli",
    "imgbuild_forge.wheel",
    "imgbuild_pod.__main__",
    "imgbuild_pod.cli",
    "imgbuild_pod.rented.__main__",
)
_STAND_IN = mock.Mock()  # only a build is sure to have setuptools


def load(module):
    if module != "imgbuild_forge.flash_attn":
        return importlib.import_module(module)
    was_absent = sys.modules.setdefault("setuptools", _STAND_IN) is _STAND_IN
    try:
        return importlib.import_module(module)
    finally:
        if was_absent:
            del sys.modules["setuptools"]


def modules():
    for package in PACKAGES:
        folder = Path(importlib.import_module(package).__file__).parent
        for file in sorted(folder.rglob("*.py")):
            parts = file.relative_to(folder.parent).with_suffix("").parts
            name = ".".join(parts).removesuffix(".__init__")
            if name != "imgbuild.__main__" and "aliases" not in parts:  # importing it would run it
                yield name, ast.parse(file.read_bytes())


def defined(body):
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            yield from (n.id for each in targets for n in ast.walk(each) if isinstance(n, ast.Name))


def members(kind):
    """Its own and those it inherits from ours, with what its methods set on `self`."""
    found = {}
    for owner in (each for each in kind.__mro__ if each.__module__.startswith(PACKAGES)):
        file = ast.parse(Path(sys.modules[owner.__module__].__file__).read_bytes())
        for node in file.body:
            if isinstance(node, ast.ClassDef) and node.name == owner.__name__:
                found |= dict.fromkeys(defined(node.body))
                found |= {n.attr: None for n in ast.walk(node) if _is_set_on_self(n)}
    return [name for name in found if not name.startswith("_")]


def _is_set_on_self(node):
    is_set = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    return is_set and getattr(node.value, "id", None) == "self"


def is_protocol(kind):
    return getattr(kind, "_is_protocol", False)


def signature_of(function):
    """pydantic gives a model its own only once the model has been used."""
    if hasattr(function, "model_rebuild"):
        function.model_rebuild()
    return inspect.signature(function)


def signature(function):
    parameters = []
    for each in signature_of(function).parameters.values():
        default = None if each.default is not each.empty else each.empty
        parameters.append(each.replace(default=default, annotation=each.empty))
    return str(inspect.Signature(parameters)).replace("=None", "=")


def lines_of(module, tree):
    for name in (name for name in dict.fromkeys(defined(tree.body)) if name[0] != "_"):
        value = getattr(module, name)
        if inspect.isfunction(value):
            yield name + signature(value)
        elif inspect.isclass(value) and value.__qualname__ == name:
            yield from _lines_of_class(value)
        else:
            yield name


def _lines_of_class(kind):
    name = kind.__name__
    if is_protocol(kind):
        yield f"{name} < typing:Protocol"
    else:
        with contextlib.suppress(ValueError):  # an exception that takes what Python's own do
            yield name + signature(kind)
        for base in kind.__bases__:
            if base is not object and base.__name__[0] != "_" and base.__module__ != "typing":
                yield f"{name} < {base.__module__}:{base.__name__}"
    for member in members(kind):
        value = getattr(kind, member, None)
        is_method = inspect.isfunction(value) or inspect.ismethod(value)
        yield f"{name}.{member}{signature(value) if is_method else ''}"


class _ParserFoundError(Exception):
    pass


def flags(program):
    """One line for each command, flag and choice, and for each argument by its place."""

    def stop(parser, *_):
        raise _ParserFoundError(parser)

    with (
        mock.patch.object(argparse.ArgumentParser, "parse_known_args", stop),
        mock.patch("signal.signal"),
        mock.patch("sys.argv", [program]),
    ):
        try:
            load(program).main()
        except _ParserFoundError as found:
            return list(_flags_of(found.args[0], "$"))
    raise AssertionError(f"{program} parsed no arguments")


def _flags_of(parser, command):
    for place, action in enumerate(parser._get_positional_actions(), 1):
        if isinstance(action.choices, dict):
            for name, inner in action.choices.items():
                yield f"{command} {name}"
                yield from _flags_of(inner, f"{command} {name}")
        else:
            yield from _uses(f"{command} #{place}", action)
    for action in parser._get_optional_actions():
        for flag in action.option_strings if action.dest != "help" else ():
            yield from _uses(f"{command} {flag}", action)


def _uses(start, action):
    values = ["" if action.nargs == 0 else f"VALUE{action.nargs or ''}"]
    for value in action.choices or values:
        yield f"{start} {value}".strip() + (" (required)" if action.required else "")


if __name__ == "__main__":
    for name, tree in modules():
        print(f"[{name}]")
        for line in (*lines_of(load(name), tree), *(flags(name) if name in PROGRAMS else ())):
            print(line)
