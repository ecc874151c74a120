"""Splitting a profile into groups of rows, and what tells the rows of a group apart."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flatprof.report.wording import name
from flatprof.table.columns import Floats, Ints, Mask, group_ids
from flatprof.table.frame import Coded, Frame

_COLUMNS = ("device", "dtype", "method", "variant")


@dataclass(frozen=True, eq=False)
class Field:
    """A key column or a param, over one group's rows."""

    name: str
    column: Coded
    is_param: bool

    @cached_property
    def distinct(self) -> int:
        return len(self.column.values)

    @cached_property
    def numbers(self) -> Floats:
        """NaN where a row's value is not a number."""
        return self.column.as_numbers()

    @property
    def is_family(self) -> bool:
        """Rows that differ in such a field are never pooled into one point."""
        return not self.is_param and self.name != "variant"

    @property
    def is_variant(self) -> bool:
        return not self.is_param and self.name == "variant"

    def take(self, rows: Ints | Mask) -> "Field":
        return Field(self.name, _used_only(self.column.take(rows)), self.is_param)

    def text(self, row: int | np.integer, width: int = 40) -> str:
        value = self.column[row]
        if value is None:
            return "none"
        return name(json.loads(value) if self.is_param else value, width)


def fields_of(frame: Frame, rows: Ints) -> list[Field]:
    """The fields that any of these rows has."""
    problems = frame.problem[rows]
    columns = [(label, frame.text[label].take(rows), False) for label in _COLUMNS]
    columns += [(label, column.take(problems), True) for label, column in frame.params.items()]
    return [
        Field(label, _used_only(column), is_param)
        for label, column, is_param in columns
        if column.codes.any()
    ]


def combinations(fields: Iterable[Field], length: int) -> Ints:
    return group_ids([field.column.codes for field in fields], length)


def _used_only(column: Coded) -> Coded:
    used = np.bincount(column.codes) > 0
    codes = (np.cumsum(used) - 1).astype(np.min_scalar_type(-len(used)))
    return Coded(codes[column.codes], column.values.take(np.flatnonzero(used)))
