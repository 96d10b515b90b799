"""Graft's Parquet reader against pyarrow."""

import decimal
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import ROOT
from videos import probe

ROWS = 700
SMALL_WRITES = {"write_batch_size": 50}


def flat(value):
    """Of a row. Graft gives a null list no values, and keeps the place of a null value."""
    if not isinstance(value, list):
        return [value]
    return [leaf for inner in value for leaf in flat(inner)]


def expected(path):
    table = pq.read_table(path).flatten()
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        nested = pa.types.is_nested(column.type)
        columns[name] = [[] if nested and row is None else flat(row) for row in column.to_pylist()]
    return columns


def assert_agrees(path):
    ours = json.loads(probe("table", path))
    assert {name.replace(":", "."): rows for name, rows in ours.items()} == expected(path)


def everything():
    rng = np.random.default_rng(0)
    words = ["", "lift", "lift the cube", "lift the würfel", None]
    ragged = [None, [], [1.5, None], [2.5] * 9]
    return pa.table(
        {
            "float": rng.normal(size=ROWS).astype(np.float32),
            "double": pa.array(rng.normal(size=ROWS), mask=rng.random(ROWS) < 0.2),
            "half": rng.normal(size=ROWS).astype(np.float16),
            "long": rng.integers(-(2**52), 2**52, ROWS),
            "int": rng.integers(-(2**31), 2**31, ROWS).astype(np.int32),
            "unsigned": rng.integers(0, 2**32, ROWS).astype(np.uint32),
            "constant": np.full(ROWS, 7),
            "flag": rng.random(ROWS) < 0.5,
            "text": [words[i] for i in rng.integers(0, 5, ROWS)],
            "ragged": [ragged[i] for i in rng.integers(0, 4, ROWS)],
            "fixed": pa.array(rng.normal(size=(ROWS, 3)).tolist(), pa.list_(pa.float32(), 3)),
            "matrix": rng.integers(0, 9, (ROWS, 2, 3)).tolist(),
            "image": [{"bytes": str(i), "size": i} for i in range(ROWS)],
        }
    )


def encoded(texts):
    reals = dict.fromkeys(["float", "double", "half", "unsigned"], "BYTE_STREAM_SPLIT")
    whole = dict.fromkeys(["long", "int", "constant"], "DELTA_BINARY_PACKED")
    return {"use_dictionary": False, "column_encoding": reals | whole | {"text": texts}}


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"compression": "none", "use_dictionary": False, "use_compliant_nested_type": False},
        {"compression": "zstd", "row_group_size": 300, "data_page_size": 64} | SMALL_WRITES,
        {"compression": "gzip", "dictionary_pagesize_limit": 256} | SMALL_WRITES,
        {"write_page_checksum": True, "write_page_index": True},
        encoded("DELTA_BYTE_ARRAY"),
        encoded("DELTA_LENGTH_BYTE_ARRAY"),
    ],
)
def test_tables_read_as_through_pyarrow(version, settings):
    pq.write_table(everything(), "t.parquet", data_page_version=version, **settings)
    assert_agrees("t.parquet")


def test_what_other_programs_wrote_reads_as_through_pyarrow():
    paths = list(ROOT.glob("tests/fuzz/seeds/parquet/by-*"))
    paths += ROOT.glob("tests/fixtures/lerobot-*[0-9]/**/*.parquet")
    assert len(paths) >= 9
    for path in paths:
        assert_agrees(path)


def test_an_empty_table_has_its_columns():
    pq.write_table(everything().slice(0, 0), "t.parquet")
    assert_agrees("t.parquet")


@pytest.mark.parametrize(
    ("column", "settings", "words"),
    [
        ([1], {"compression": "brotli"}, "compressed with Brotli"),
        ([1], {"compression": "lz4"}, "compressed with LZ4"),
        ([decimal.Decimal("1.5")], {}, "“a” holds neither"),
    ],
)
def test_what_is_not_supported_is_named(column, settings, words):
    pq.write_table(pa.table({"a": column}), "t.parquet", **settings)
    assert words in probe("table", "t.parquet", status=2)


def test_damage_is_named(tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(everything(), path, write_page_checksum=True)
    data = path.read_bytes()
    for damaged, words in [
        (data[:-20], "cut short"),
        (data[:500] + bytes([data[500] ^ 1]) + data[501:], "damaged"),
        (data[:-8] + b"\xff\xff\xff\x7fPAR1", "damaged"),
        (b"a,b\n1,2\n", "not a Parquet file"),
    ]:
        path.write_bytes(damaged)
        assert words in probe("table", path, status=2)


def test_a_small_file_cannot_unpack_to_gigabytes():
    zeros = pa.chunked_array([np.zeros(1 << 20, np.int32)] * 24)
    large = {"row_group_size": 1 << 25, "data_page_size": 1 << 30, "max_rows_per_page": 1 << 25}
    pq.write_table(pa.table({"a": zeros}), "t.parquet", **large)
    assert "too large" in probe("table", "t.parquet", status=2)
