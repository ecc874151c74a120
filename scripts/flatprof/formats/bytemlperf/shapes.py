"""From the text of `Tensor Shapes` to params, without building a list for each entry."""

import functools
import itertools
import re
from collections.abc import Sequence

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from flatprof.formats.bytemlperf.ops import usual_shapes

_NAME = re.compile(r"\w+")


def compact_shapes(raw: Sequence[msgspec.Raw]) -> pa.StringArray:
    """Each JSON value without its white space."""
    text = b"\0".join(raw).translate(None, b" \t\r\n")
    return pc.split_pattern(pa.array([text], pa.string()), "\0").flatten()


def is_shapes(shapes: pa.StringArray) -> pa.BooleanArray:
    return pc.match_substring_regex(shapes, r"^\[[\[\],0-9]*$")


def named_dimensions(op: str, shapes: pa.StringArray) -> pa.StringArray:
    """Canonical JSON members such as `"K":2,"M":1,"N":3`; null where the shapes are unusual."""
    pattern, places = _pattern(usual_shapes(op))
    sizes = pc.extract_regex(shapes, pattern).flatten()
    parts: list[str | pa.StringArray] = []
    for name, (first, *_) in places.items():
        parts += [f'{"," if parts else ""}"{name}":', sizes[first]]
    members = pc.binary_join_element_wise(*parts, "")
    for first, *repeats in places.values():
        for repeat in repeats:
            agree = pc.equal(sizes[first], sizes[repeat])
            if agree.false_count:
                members = pc.if_else(agree, members, None)
    return members


@functools.cache
def _pattern(template: str) -> tuple[str, dict[str, list[int]]]:
    """A regular expression with a group for each size, and each name's groups in sorted order."""
    names, numbers = _NAME.findall(template), itertools.count()
    pattern = _NAME.sub(lambda _: f"(?P<size{next(numbers)}>[0-9]+)", re.escape(template))
    places = {name: [at for at, it in enumerate(names) if it == name] for name in sorted(names)}
    return f"^{pattern}$", places
