"""Each line of a release's `surface.txt` still holds."""

import functools
import inspect
import itertools
from pathlib import Path

import pytest
from released import surface

from imgbuild_pod.aliases.finder import RenamedAttribute


def sections():
    for file in sorted(Path(__file__).parent.glob("*/surface.txt")):
        for section in f"\n{file.read_text()}".split("\n[")[1:]:
            module, *lines = section.splitlines()
            yield pytest.param(module[:-1], lines, id=f"{file.parent.name}-{module[:-1]}")


@pytest.mark.parametrize(("module", "lines"), list(sections()))
def test_a_released_module_has_all_that_it_had(module, lines):
    assert faults(module, lines) == {}


@pytest.mark.parametrize(
    ("module", "line"),
    [
        ("imgbuild.lock.store", "Gone"),
        ("imgbuild.lock.store", "Store.gone"),
        ("imgbuild.lock.store", "Store(folder, offline=)"),
        ("imgbuild.lock.store", "Store(offline, home)"),
        ("imgbuild.lock.store", "Store(home=, offline=)"),
        ("imgbuild.lock.store", "Store(home, offline=, gone=)"),
        ("imgbuild.lock.store", "Store.recall(self, stage, key)"),
        ("imgbuild.lock.store", "Store.files"),
        ("imgbuild.lock.store", "Store.visit(self)"),
        ("imgbuild.errors", "InputError < imgbuild.errors:MachineError"),
        ("imgbuild.release.runner", "Runner < typing:Protocol"),
        ("imgbuild.cli", "$ build --gone"),
        ("imgbuild.cli", "$ build --push VALUE"),
    ],
)
def test_what_would_break_a_program_is_noticed(module, line):
    assert line in faults(module, [line])


def test_an_argument_that_has_become_required_is_noticed():
    assert list(faults("imgbuild.cli", ["$ completion"])) == ["$ completion #1"]


def faults(name, lines):
    module, found = surface.load(name), {}
    for line in lines:
        try:
            if line.startswith("$"):
                check_flag(name, line)
            elif " < " in line:
                check_base(module, line, lines)
            else:
                check_name(module, line)
        except (AssertionError, AttributeError, TypeError) as error:
            found[line] = str(error)
    for command, flag in required(flags(name)) - required(lines):
        if command in ("$", *lines):
            found[f"{command} {flag}"] = "an old command line lacks it"
    return found


def required(lines):
    return {tuple(line.rsplit(" ", 3)[:2]) for line in lines if line.endswith(" (required)")}


@functools.cache
def flags(name):
    return surface.flags(name) if name in surface.PROGRAMS else []


def check_flag(program, line):
    assert {line, line.removesuffix(" (required)")} & set(flags(program)), "it has gone"


def check_base(module, line, lines):
    name, base = line.split(" < ")
    kind, (home, base) = getattr(module, name), base.split(":")
    if base == "Protocol":
        had = {old.partition("(")[0] for old in lines}
        new = [member for member in surface.members(kind) if f"{name}.{member}" not in had]
        assert not new, f"a user's own class lacks {new}"
    else:
        assert issubclass(kind, getattr(surface.load(home), base)), "it is no subclass"


def check_name(module, line):
    path, bracket, parameters = line.partition("(")
    name, _, member = path.partition(".")
    value = getattr(module, name)
    if member:
        if isinstance(alias := inspect.getattr_static(value, member, None), RenamedAttribute):
            member = alias.new
        assert member in members(value) or hasattr(value, member), "it has gone"
        value = getattr(value, member, None)
        assert bracket or not inspect.isfunction(value), "it has become a method"
    if bracket:
        check_calls(value, [each for each in parameters[:-1].split(", ") if each])


members = functools.cache(surface.members)


def check_calls(function, parameters):
    """With every argument by its place, with every one by its name, and with the fewest."""
    today = surface.signature_of(function)
    called = function.__init__ if inspect.isclass(function) else function
    renamed = getattr(called, "old_keywords", {})
    names = {each: renamed.get(each.rstrip("="), each.rstrip("=")) for each in parameters}
    placed = list(itertools.takewhile(str.isidentifier, names.values()))
    assert list(today.bind_partial(*placed).arguments) == placed, f"it is now {today}"
    named = {each: name for each, name in names.items() if name.isidentifier()}
    today.bind(**dict.fromkeys(named.values()))
    today.bind(**{name: None for each, name in named.items() if not each.endswith("=")})
    kinds = {each.kind.name for each in today.parameters.values()}
    for starred in (each for each in parameters if each[0] == "*" and each != "*"):
        assert ("VAR_KEYWORD" if "**" in starred else "VAR_POSITIONAL") in kinds, starred
