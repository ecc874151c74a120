"""A column of one value takes a shorter path, which must give the same bytes."""

import io

import pyarrow as pa
import pytest

from flatprof.table.columns import constant_text
from flatprof.table.csv_writer import write_rows
from flatprof.table.schema import SCHEMA
from flatprof.table.values_digest import ValuesDigest


def test_in_csv():
    with_a_null = pa.array(["x", None]).dictionary_encode()
    constants = [constant_text(text, 2) for text in ("", 'a,"b"', None, "é", "end")]
    stream = io.BytesIO()
    write_rows(stream, [*constants[:3], pa.array([1, 2]), with_a_null, *constants[3:]])
    assert stream.getvalue().decode() == ',"a,""b""",,1,x,é,end\n,"a,""b""",,2,,é,end\n'


@pytest.mark.parametrize("length", [1, 20_000])
def test_in_the_digest(length):
    def digest(*dictionary):
        op = pa.DictionaryArray.from_arrays(pa.array([0] * length, pa.int32()), list(dictionary))
        columns = [op if it.name == "op" else pa.nulls(length, it.type) for it in SCHEMA]
        values = ValuesDigest()
        values.update(pa.record_batch(columns, SCHEMA))
        return values.hexdigest()

    assert digest("é") == digest("é", "unused") != digest("e")
