import gzip
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logisched.model.errors import InputError
from logisched.tables import as_csv_text, read_table
from logisched.user_files import read_blocks

CLEAN = "stop,load_kg,due\nDepot,1200.5,2024-03-25 08:30\nCafé,7,2024-03-01 09:00\n"


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "stops.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        table = read_table(path, ["stop", "load_kg", "due"], **options)
        return table.texts("stop"), table.numbers("load_kg"), table.times("due")

    return read


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        "Stops, by due date\n\n" + CLEAN.replace("Café", ",,\n\nCafé"),
        CLEAN + "Total,1207.5,\n",
        CLEAN + "Total,1207.5,2 stops\n",
        '"note, long",' + CLEAN.replace("\n", '\n"two\nlines",', 2),
        gzip.compress(CLEAN.encode(), mtime=0),
        "sep=;\nDue;STOP;Load (kg)\n25.03.2024 08:30;Depot;1.200,5\n01.03.2024 09:00;Café;7\n",
        'stop,load_kg,due\nDepot,"1,200.5",3/25/2024 8:30 AM\nCafé,7.0,3/1/2024 9:00 AM\n',
        "stop,load_kg,due\nDepot,1200.5,25/03/2024 08:30\nCafé,7,01/03/2024 09:00\n",
        "stop,load_kg,due\nDepot,1200.5,45376.354167\nCafé,7,45352.375\n",
    ],
)
def test_every_way_of_saving_gives_the_clean_result(read, saved):
    due = [datetime(2024, 3, 25, 8, 30), datetime(2024, 3, 1, 9)]
    assert read(saved) == (["Depot", "Café"], [1200.5, 7], due)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("", "no column stop, load_kg, due"),
        ("stop,load_kg,due\n", "no rows"),
        ("stop,Stop,load_kg,due\na,b,1,2024-01-01", "two columns for stop"),
        (CLEAN.encode("latin-1"), "not UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-20], "Cannot read"),
        (b"PK\x03\x04", "workbook"),
        (CLEAN.replace(",7,", ",seven,"), "line 3: load_kg must be a number, not 'seven'"),
        (CLEAN.replace(",7,", ",inf,"), "must be a number"),
        (CLEAN.replace(",7,", f",{'9' * 400},"), "must be a number"),
        (CLEAN.replace("Café", "Total"), "line 3: 'Total' could be a name or a sum"),
        (CLEAN.replace("due", "due,note").replace("08:30", '08:30,"a'), "line 2: a quote is not"),
        (CLEAN.replace(",7,", ",N/A,"), "line 3: load_kg has no value"),
        (CLEAN.replace(",7,", ",7,5,"), "line 3: 4 cells"),
        (CLEAN.replace("1200.5", '"1,200"'), "decimals or thousands"),
        (CLEAN.replace("2024-03-01 09:00", "soon"), "line 3: due must be like"),
        ("stop,load_kg,due\na,1,01/02/2024\n", "day or the month first"),
        ("stop,load_kg,due\na,1,13/02/2024\nb,1,02/13/2024\n", "day first and others"),
    ],
)
def test_a_bad_or_ambiguous_file_names_the_cause(read, saved, cause):
    with pytest.raises(InputError, match=cause):
        read(saved)


def test_the_size_limit_holds_after_unpacking(read):
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read(gzip.compress(b"0" * 2**21), max_bytes=2**20)


def test_epoch_times_are_utc(read):
    assert read("stop,load_kg,due\na,1,1700000000\n")[2] == [datetime.fromtimestamp(17e8, UTC)]


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.text(alphabet='019,.;"/-e \n\0', max_size=30))
def test_any_body_is_read_or_refused_cleanly(tmp_path_factory, body):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text("a,b\n" + body)
    try:
        table = read_table(path, ["a"], ["b"])
        assert len(table.integers("a")) == len(table.times("b")) == len(table)
    except InputError as error:
        assert "any.csv" in str(error)


def test_formulas_are_written_as_text():
    assert [as_csv_text(value) for value in ("=1+1", "team", -1)] == ["'=1+1", "team", -1]


def test_a_packed_file_past_the_limit_is_refused_before_any_of_it_is_parsed(tmp_path):
    (path := tmp_path / "big.gz").write_bytes(gzip.compress(b"0" * 2**25, 1))
    with pytest.raises(InputError, match="limit"):
        next(read_blocks(path, 2**25 - 1))
    assert sum(map(len, read_blocks(path, 2**25))) == 2**25
