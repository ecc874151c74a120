"""Snakemake's private names may move, and setting one that has moved would pass unnoticed."""

from support.tables import table_source, table_text

PROBE = """
import threading
import pulp

pulp.LpProblem.solve = lambda *_, **__: print("solver started")


onsuccess:
    assert hasattr(type(workflow.scheduler), "_schedule_reevalutation")
    workflow.scheduler._schedule_reevalutation(5)
    timers = [it for it in threading.enumerate() if isinstance(it, threading.Timer)]
    print("daemon timers:", {timer.daemon for timer in timers})
"""


def test_a_run_starts_no_solver_and_waits_for_no_timer(project):
    for name in "abc":
        project.write(f"raw/{name}.csv", table_text(op=name))
    project.configure({name: table_source(f"raw/{name}.csv") for name in "abc"})
    project.write("Snakefile", (project / "Snakefile").read_text() + PROBE)
    output = project.snakemake("publish").output
    assert "solver started" not in output
    assert "daemon timers: {True}" in output
