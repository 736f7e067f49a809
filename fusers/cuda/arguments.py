"""A kernel's arguments, as one C struct and as the bytes that fill it.

CuPy checks neither the number nor the types of arguments. So one object declares each field and
packs it, and the source asserts the size.
"""

from __future__ import annotations

import struct

from dispatch.rules.typed import DType
from fusers.cuda.packing import Packer
from fusers.cuda.scalars import type_name

# The most that every driver passes by value.
_PARAMETER_LIMIT = 4096


def _rounded_up(nbytes: int) -> int:
    return -(-nbytes // 8) * 8


class Arguments:
    """Each method that adds a field returns the expression that reads it."""

    def __init__(self, is_wide: bool) -> None:
        self.is_wide = is_wide
        self._addresses: list[tuple[int, int]] = []
        self._numbers: list[tuple[str, int, DType]] = []
        self._index_fields: list[str] = []
        self._indices: list[int] = []

    def address(self, slot: int, offset: int = 0) -> str:
        self._addresses.append((slot, offset))
        return f"a.p{len(self._addresses) - 1}"

    def number(self, slot: int, dtype: DType) -> str:
        """A value that is read from host memory at each launch."""
        name = f"s{len(self._numbers)}"
        self._numbers.append((name, slot, dtype))
        self._numbers.sort(key=lambda number: -number[2].itemsize)
        return f"a.{name}"

    def _constant(self, kind: str, name: str, *words: int) -> str:
        name = name or f"n{len(self._index_fields)}"
        self._index_fields.append(f"{kind} {name};")
        self._indices += words
        return f"a.{name}"

    def index(self, value: int, name: str = "") -> str:
        return self._constant("Index", name, value)

    def axis(self, size: int, name: str = "") -> str:
        """A divisor, with the multiplier and shift that divide a 31-bit index by it."""
        shift = (size - 1).bit_length()
        multiplier = (((1 << shift) - size) << 32) // size + 1
        return self._constant("Axis", name, size, multiplier - (multiplier >> 31 << 32), shift)

    @property
    def _number_bytes(self) -> int:
        return sum(dtype.itemsize for _, _, dtype in self._numbers)

    def _index_bytes(self) -> bytes:
        packed = struct.pack(f"={len(self._indices)}{'q' if self.is_wide else 'i'}", *self._indices)
        return packed.ljust(_rounded_up(len(packed)), b"\0")

    @property
    def nbytes(self) -> int:
        return 8 * len(self._addresses) + _rounded_up(self._number_bytes) + len(self._index_bytes())

    @property
    def is_indirect(self) -> bool:
        """Whether the kernel takes the address of its arguments in device memory."""
        return self.nbytes > _PARAMETER_LIMIT

    def declarations(self) -> list[str]:
        first, *rest = self._index_fields
        return [
            *[f"char* p{number};" for number in range(len(self._addresses))],
            *[f"{type_name(dtype)} {name};" for name, _, dtype in self._numbers],
            f"alignas(8) {first}",
            *rest,
        ]

    def packer(self, places: dict[int, int]) -> Packer:
        """Makes the struct from a list of addresses, in which `places` finds each slot."""
        return Packer(
            self._index_bytes().rjust(self.nbytes, b"\0"),
            [(places[slot], offset) for slot, offset in self._addresses],
            [(places[slot], dtype.itemsize) for _, slot, dtype in self._numbers],
        )
