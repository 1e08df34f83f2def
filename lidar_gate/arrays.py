"""Array types that can be named without importing torch."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
