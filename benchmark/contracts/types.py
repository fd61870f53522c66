"""Names of types: aliases of arrays for annotations, and the stable names of the classes in model files."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Integers = NDArray[np.integer[Any]]
type Booleans = NDArray[np.bool_]

STORED_CLASSES: dict[str, type] = {}  # filled as modules are imported


def stored_as[T: type](name: str) -> Callable[[T], T]:
    """Return a decorator that lets model files hold a class's instances as data.

    An instance is stored as its attributes, and restored without calling `__init__`. Changing `name` or an attribute
    needs a migration in `ctbench.store`. A built-in method is stored under its own name, and needs no decorator.

    Args:
        name: The class's name in model files. It stays the same when the class is renamed or moved.
    """

    def register_class(cls: T) -> T:
        STORED_CLASSES[name] = cls
        return cls

    return register_class
