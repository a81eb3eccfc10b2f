"""Classes that a config refers to by name. A run stores only the name, and never code."""

import dataclasses
import pkgutil
from typing import Any

import jax

from capsjax.errors import IN_SHELL, CapsjaxError


class Registry:
    """A built-in class is given as "module:Class", so that one line is enough to list it."""

    changes = 0  # how often any name has gone to another class

    def __init__(self, kind: str, base: type, /, **built_in: str) -> None:
        self.kind, self.base, self.built_in = kind, base, built_in
        self.added: dict[str, type] = {}

    def add(self, name: str, cls: type) -> None:
        """A user's name may be given again, as happens when a notebook's cell is run twice."""
        if not isinstance(name, str) or not name or name in self.built_in:
            raise CapsjaxError(f"A {self.kind} cannot be named {name!r}. Choose another name.")
        if self.added.get(name, cls) is not self._checked(cls):
            Registry.changes += 1
            jax.clear_caches()  # a compiled network knows the class by its name alone
        self.added[name] = cls

    def find(self, name: str | type) -> Any:
        if not isinstance(name, str):
            return self._checked(name)
        if name in self.built_in:
            return pkgutil.resolve_name(self.built_in[name])
        if name not in self.added:
            names = ", ".join([*self.built_in, *self.added])
            how = ", with --import MODULE" if IN_SHELL.get() else ""
            raise CapsjaxError(
                f"There is no {self.kind} named {name!r}. {names and f'Choose from {names}. '}"
                f"If it is your own, import the module that registers it first{how}."
            )
        return self.added[name]

    def name_of(self, cls: type) -> str:
        """Gives the name under which a class is listed, or else the class's own."""
        names = (name for name in (*self.built_in, *self.added) if self.find(name) is cls)
        return next(names, cls.__name__)

    def _checked(self, cls: type) -> type:
        if not (isinstance(cls, type) and issubclass(cls, self.base)):
            raise CapsjaxError(
                f"A {self.kind} must be a subclass of {self.base.__name__}. "
                "Pass the class itself, and not an instance."
            )
        return cls


def options_of(cls: type) -> dict[str, Any]:
    """Gives a dataclass's arguments with their defaults, less the two that Flax adds."""
    fields = (x for x in dataclasses.fields(cls) if x.init and x.name not in ("parent", "name"))
    return {
        x.name: x.default_factory() if callable(x.default_factory) else x.default for x in fields
    }
