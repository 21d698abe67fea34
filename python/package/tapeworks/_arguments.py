"""Python's values in the forms that the native module takes."""

import operator
from collections.abc import Sequence
from typing import SupportsIndex


def count(name: str, value: SupportsIndex) -> int:
    """A whole number that is not negative."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, got {value!r}") from None
    if not 0 <= number < 2**62:
        raise ValueError(f"{name} must lie from 0 to 2**62, got {number}")
    return number


def counts(name: str, values: object) -> list[int]:
    """Whole numbers from a sequence, an array or a tensor."""
    numbers = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(numbers, list | tuple | range) or any(isinstance(number, list) for number in numbers):
        raise ValueError(f"{name} must be a flat sequence of whole numbers, got {values!r:.80}")
    return [count(f"each of {name}", number) for number in numbers]


def lengths(name: str, values: object) -> list[int] | None:
    """The numbers of points in padded clouds, if they are given."""
    return None if values is None else counts(name, values)


def ensure_batch(name: str, shape: Sequence[int]) -> None:
    """PyTorch3D's functions take no single cloud."""
    if len(shape) != 3:
        raise ValueError(f"{name} must have the shape (clouds, points, dimensions), got {tuple(shape)}")
