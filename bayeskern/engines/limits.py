"""Settings that would exhaust memory, refused before anything is allocated. `docs/limits.md` lists them."""

import math

MAX_VALUES = 10**8  # in one tensor, which then takes 0.8 GB; a step holds about ten
MAX_WIDTH = 1000
USUAL_VALUES = 2**22  # in the square matrices of all outputs, unless the user asks for more


def require_room(name: str, value: int, most: float, given: str = "") -> int:
    if value > most:
        raise ValueError(f"{name}={value:,} would not fit in memory{given}. Use {name}={int(most)} or less.")
    return value


def basis_size(name: str, size: int, outputs: int = 1) -> int:
    """Each output has a square matrix over the inducing points or features."""
    given = f" with {outputs:,} classes or targets" if outputs > 1 else ""
    return require_room(name, size, math.isqrt(MAX_VALUES // outputs), given)


def usual_basis_size(size: int, outputs: int) -> int:
    """The default `size`, lowered if so many classes or targets would need too much memory and time."""
    return min(size, max(math.isqrt(USUAL_VALUES // outputs), 1))
