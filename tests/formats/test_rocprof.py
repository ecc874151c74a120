import contextlib
import sqlite3

import pytest

from flatprof.errors import FlatprofError
from support.direct import read

TRACE = "Kernel_Name,Start_Timestamp,End_Timestamp\n"
SUMMARY = "Name,Calls,TotalDurationNs,AverageNs,Percentage\n"


def write_rocpd(path):
    """Made up from the published schema."""
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(
            """CREATE TABLE rocpd_kernel_dispatch_1a2b (name TEXT, start INTEGER, "end" INTEGER);
            INSERT INTO rocpd_kernel_dispatch_1a2b VALUES ('k.kd', 1000, 3000), ('k', 4000, 8000);
            CREATE VIEW kernels AS
                SELECT *, "end" - start AS duration FROM rocpd_kernel_dispatch_1a2b;"""
        )


def test_three_real_views_of_one_run_count_once(corpus):
    found = read("rocprof", corpus / "other/rocprof", include=["gunrock*"])
    assert [file.name for file in found.files] == ["gunrock_results.csv"]
    assert found.table["count"].sum() == 56


def test_real_views_agree_on_kernel_names(corpus):
    names = [set(read("rocprof", path).table.op) for path in corpus.glob("other/rocprof/gunrock*")]
    assert names[0] == names[1] == names[2]


def test_rocpd(tmp_path):
    write_rocpd(tmp_path / "1_results.db")
    table = read("rocprof", tmp_path).table
    assert table[["op", "count", "mean_us"]].values.tolist() == [["k", 2, 3]]


def test_each_process_gives_its_most_detailed_view(tmp_path):
    write_rocpd(tmp_path / "1_results.db")
    (tmp_path / "1_kernel_trace.csv").write_text(TRACE + "k,1,5\n")
    for process in (1, 2):
        (tmp_path / f"{process}_kernel_stats.csv").write_text(SUMMARY + "k,1,4,4,100\n")
    files = read("rocprof", tmp_path).files
    assert [file.name for file in files] == ["1_kernel_trace.csv", "2_kernel_stats.csv"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("results.hip_stats.csv", SUMMARY + "anything,1,4,4,100\n"),
        ("results.copy_stats.csv", SUMMARY + "CopyHostToDevice,1,4,4,100\n"),
        ("1_hip_api_stats.csv", SUMMARY + "hipMalloc,1,4,4,100\n"),
        ("1_domain_stats.csv", SUMMARY + "KERNEL_DISPATCH,1,4,4,100\n"),
        ("renamed.csv", SUMMARY + '"hipLaunchKernel",1,4,4,100\n'),
        ("1_counter_collection.csv", "Counter_Name," + TRACE + "SQ_WAVES,k,1,5\n"),
        ("timestamps.csv", TRACE + "k,1,5\n"),
    ],
)
def test_neighbours_add_no_kernel_time(tmp_path, name, text):
    (tmp_path / "pmc_perf.csv").write_text(TRACE + "k (.kd),1,5\n")
    (tmp_path / name).write_text(text)
    assert read("rocprof", tmp_path).table[["op", "count"]].values.tolist() == [["k", 1]]


def test_timestamps_beyond_a_floats_precision_stay_exact(read_text):
    text = TRACE + "k,1735632360000000001,1735632360000000004\n"
    assert read_text("rocprof", text).table.time_us.tolist() == [0.003]


def test_a_dispatch_that_never_ended_is_reported(read_text):
    found = read_text("rocprof", TRACE + "k,7,0\nk,1,5\n")
    assert found.table["count"].tolist() == [1]
    assert found.files[0].skipped == {"dispatch without valid timestamps": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TRACE + "k,8.1097E+14,8.1097E+14\n", "line 2: .* rounded"),
        (TRACE + "k,810970000000000,810970000000000\n", "rounded"),
        ("KernelName,BeginNs,EndNs,DurationNs\nk,1000,1010,13\n", "rounded"),
        ("Index,KernelName,grd,SQ_WAVES\n0,k,64,1\n", "no timestamps"),
        (SUMMARY + "k,0,4,4,100\n", "not a number of calls"),
        (SUMMARY + "k,1,4,4,100\nTotal,1,4,4,100\n", "line 3: .* not a kernel"),
    ],
)
def test_refusals(read_text, text, message):
    with pytest.raises(FlatprofError, match=message):
        read_text("rocprof", text)
