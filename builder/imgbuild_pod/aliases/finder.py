"""Makes released names work, from a package's two tables.

`modules` gives each module that has gone the name that it has today. Both import as one object.

`names` is keyed by today's module, and each of its rows has one of four forms. A target is a name
in the same module, or else `module:name`.

    "Old": "New"                      a class, a function or a constant
    "Class.old": "new"                an attribute or a method
    "function(old=)": "new"           a keyword of a function, a method or a class
    "@function": "module:decorator"   an adapter, around a function or a class whose shape changed

This loads at every start of Python in an image, so the hook's rule about imports holds here.
"""

from __future__ import annotations

import functools
import sys
from types import CodeType, ModuleType

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any
else:
    ModuleSpec = type(sys.__spec__)  # and so is `importlib`


def install(modules: dict[str, str], names: dict[str, dict[str, str]]) -> None:
    rows = {module: dict(its_rows) for module, its_rows in names.items()}
    for old, new in modules.items():  # for `from package import old`
        package, _, name = old.rpartition(".")
        rows.setdefault(modules.get(package, package), {})[name] = f"{new}:"
    for module in rows.keys() & sys.modules.keys():
        _restore(sys.modules[module], rows[module])
    sys.meta_path.insert(0, _Finder(modules, rows))


class _Finder:
    def __init__(self, modules: dict[str, str], rows: dict[str, dict[str, str]]) -> None:
        self._modules = modules
        self._rows = rows

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name in self._modules:
            loader: Any = _Moved(self._modules[name])
            return ModuleSpec(name, loader)
        if name not in self._rows:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        if spec:  # a source file's loader serves that file alone
            execute = spec.loader.exec_module

            def execute_and_restore(module: ModuleType) -> None:
                execute(module)
                _restore(module, self._rows[name])

            spec.loader.exec_module = execute_and_restore
        return spec


class _Moved:
    """The loader of a module that is somewhere else now."""

    def __init__(self, new: str) -> None:
        self._new = new

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = _find(module, f"{self._new}:")

    def get_code(self, name: str) -> CodeType:
        """For `python -m`."""
        run = f"import runpy; runpy.run_module({self._new!r}, run_name='__main__', alter_sys=True)"
        return compile(run, f"<{name}>", "exec")


def _restore(module: ModuleType, rows: dict[str, str]) -> None:
    plain = {}
    for old, new in rows.items():
        if old.isidentifier():
            plain[old] = new
        elif old.startswith("@"):
            _wrap(module, old[1:], _find(module, new))
        elif old.endswith("=)"):
            path, _, keyword = old[:-2].partition("(")
            if isinstance(_find(module, path), type):
                path += ".__init__"
            _wrap(module, path, functools.partial(_with_keyword, keyword, new))
        else:
            kind, _, attribute = old.partition(".")
            setattr(_find(module, kind), attribute, RenamedAttribute(new))
    if plain:
        vars(module)["__getattr__"] = functools.partial(_old_name, module, plain)


def _old_name(module: ModuleType, plain: dict[str, str], name: str) -> Any:
    """Looked up late, since its new home may import this module, or be slow to load."""
    if name in plain:
        return _find(module, plain[name])
    if name == "__all__":  # for `import *`, which takes no modules that aren't loaded yet
        old = (old for old, new in plain.items() if not new.endswith(":"))
        return [*(each for each in vars(module) if not each.startswith("_")), *old]
    raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")


def _find(here: ModuleType, target: str) -> Any:
    module, _, path = target.rpartition(":")
    if module:
        __import__(module)
    return functools.reduce(getattr, filter(None, path.split(".")), sys.modules.get(module, here))


def _wrap(module: ModuleType, path: str, decorator: Any) -> None:
    owner, _, name = path.rpartition(".")
    setattr(_find(module, owner), name, decorator(_find(module, path)))


def _with_keyword(old: str, new: str, function: Any) -> Any:
    @functools.wraps(function)
    def renaming(*args: Any, **keywords: Any) -> Any:
        if old in keywords:  # it wins over the new one, which `dataclasses.replace` also passes
            keywords[new] = keywords.pop(old)
        return function(*args, **keywords)

    vars(renaming)["old_keywords"] = {**getattr(function, "old_keywords", {}), old: new}
    return renaming


class RenamedAttribute:
    def __init__(self, new: str) -> None:
        self.new = new

    def __get__(self, instance: object, owner: type) -> Any:
        return getattr(owner if instance is None else instance, self.new)

    def __set__(self, instance: object, value: object) -> None:
        setattr(instance, self.new, value)
