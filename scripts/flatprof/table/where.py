"""The `where` filter of sources and profiles."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from flatprof.errors import FlatprofError, listing, shorten, suggest
from flatprof.table.columns import Mask
from flatprof.table.dtypes import canonical_dtype
from flatprof.table.frame import Frame
from flatprof.table.params import typed, value_json

# A network is shared by many devices and models, so its rows name neither.
_NOT_OF_NETWORKS = ("device", "model")


def narrowed(frame: Frame, rows: Mask, where: Mapping[str, Any], place: str) -> Mask:
    """Those of `rows` that meet every condition. Leaving none is an error."""
    for name, wanted in where.items():
        kept = rows & matches(frame, name, wanted)
        if not kept.any():
            raise _nothing_left(frame.take(rows), name, wanted, place)
        rows = kept
    return rows


def matches(frame: Frame, name: str, wanted: Any) -> Mask:
    """The rows whose column or param `name` is `wanted`, or one of a list."""
    wanted = wanted if isinstance(wanted, list) else [wanted]
    if name in frame.numbers:
        numbers = [value for value in wanted if isinstance(value, int | float)]
        return np.isin(frame.numbers[name], numbers)
    if name in frame.text:
        column = frame.text[name]
        spell = canonical_dtype if name == "dtype" else str
        if name == "device":  # an AMD target with its features, gfx950:xnack-, is that chip too
            wanted = [
                *wanted,
                *(text.split(":")[0] for text in map(str, wanted) if text[:3] == "gfx"),
            ]
        found = column.isin([None if value is None else spell(str(value)) for value in wanted])
    else:
        name = name.removeprefix("params.")
        column = frame.param(name)
        # A value is also tried as text and as a whole list, since YAML and files type them apart.
        forms = [*wanted, *map(str, wanted), *(typed(str(value)) for value in wanted), wanted]
        found = column.isin([None if form is None else value_json(form) for form in forms])
    if name in _NOT_OF_NETWORKS and "network" in frame.params:
        found = found | ((column.codes == 0) & (frame.param("network").codes != 0))
    return found


def _nothing_left(frame: Frame, name: str, wanted: Any, place: str) -> FlatprofError:
    cause = f"`where` leaves no rows, since none has {name} = {wanted}"
    if name in frame.numbers:
        return FlatprofError(place, cause, "Correct the value.")
    column = frame.text.get(name) or frame.param(name.removeprefix("params."))
    values = [shorten(value, 40) for value in column.distinct() if value is not None]
    if values:
        return FlatprofError(place, cause, f"Use one of its values: {listing(values, 12)}.")
    if name in frame.text:
        return FlatprofError(place, cause, f"Its rows name no {name}: remove the condition.")
    params = [param for param in frame.params if frame.param(param).codes.any()]
    cause = f"`where` leaves no rows, since none has a column or param '{name}'"
    return FlatprofError(place, cause, suggest(name, [*frame.text, *params]))
