"""Classes that a config refers to by name. A run stores only the name, and never code."""

from collections.abc import Mapping
from typing import Generic, TypeVar

from capsjax.errors import CapsjaxError

T = TypeVar("T")


class Registry(Generic[T]):
    def __init__(self, kind: str, base: type[T], built_in: Mapping[str, type[T]]) -> None:
        self.kind, self.base, self.built_in = kind, base, set(built_in)
        self.classes = dict(built_in)

    def add(self, name: str, cls: type[T]) -> None:
        """A user's name may be given again, as happens when a notebook's cell is run twice."""
        if not isinstance(name, str) or not name or name in self.built_in:
            raise CapsjaxError(f"A {self.kind} cannot be named {name!r}. Choose another name.")
        self.classes[name] = self._checked(cls)

    def find(self, name: str | type[T]) -> type[T]:
        if not isinstance(name, str):
            return self._checked(name)
        if name not in self.classes:
            known = f"Choose from {', '.join(self.classes)}. " if self.classes else ""
            raise CapsjaxError(
                f"There is no {self.kind} named {name!r}. {known}If it is your own, import the "
                "module that registers it first; a command takes --import MODULE."
            )
        return self.classes[name]

    def _checked(self, cls: type[T]) -> type[T]:
        if not (isinstance(cls, type) and issubclass(cls, self.base)):
            raise CapsjaxError(
                f"A {self.kind} must be a subclass of {self.base.__name__}. "
                "Pass the class itself, and not an instance."
            )
        return cls
