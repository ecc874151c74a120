"""Changes to how Snakemake schedules, for which a Snakefile has no setting."""

import os
import sys
import threading
from typing import Any

from flatprof.workflow import steps


def resubmit_when_out_of_time() -> None:
    """A fixed `retries` would also resubmit jobs that were cancelled or cannot start."""
    from snakemake.jobs import Job

    def restart_times(job: Any) -> int:
        mark = steps.out_of_time_mark(job.wildcards.key) if job.rule.name == "measure" else None
        # Listing the folder sees past what NFS remembers of it.
        if mark and mark.parent.is_dir() and mark.name in os.listdir(mark.parent):
            mark.unlink()
            print("flatprof: a job ran out of time; another takes its last cases.", file=sys.stderr)
            return int(job.attempt)
        return int(job.rule.restart_times)

    Job.restart_times = property(restart_times)


def keep_waiting_jobs(dag: Any) -> None:
    """After a checkpoint, Snakemake decides again what must run.

    If a job has just written its receipt but is not yet known to have ended, it then drops all
    that waits for that ancient() input, the target included, and reports success. So a receipt
    stops being ancient once a job of this run is to write it.
    """
    decide = dag.update_needrun

    async def update_needrun(*arguments: Any, **options: Any) -> None:
        for job in dag.needrun_jobs():
            for receipts in dag.depending.get(job, {}).values():
                for receipt in receipts:
                    receipt.flags.pop("ancient", None)
        await decide(*arguments, **options)

    dag.update_needrun = update_needrun


def schedule_without_delay(scheduler: Any) -> None:
    """Neither changes what runs; together they save over a second a run."""
    # The default starts a solver at each choice, to save temporary files, and there are none.
    scheduler._job_selector = scheduler.job_selector_greedy

    def look_again_after(seconds: float) -> None:
        timer = threading.Timer(seconds, scheduler._open_jobs.release)
        timer.daemon = True  # or the process waits for it after the last job
        timer.start()

    scheduler._schedule_reevalutation = look_again_after


def notice_ctrl_c(scheduler: Any) -> None:
    """A signal that lands on another thread does not end the main thread's untimed wait."""
    acquire = scheduler._open_jobs.acquire

    def acquire_in_steps() -> None:
        while not acquire(timeout=0.5):
            pass

    scheduler._open_jobs.acquire = acquire_in_steps


def cancel_every_cluster_job(scheduler: Any) -> None:
    """The executor takes jobs off its list while it asks for their state, and would miss those."""
    executor = scheduler._executor
    if not hasattr(executor, "cancel_jobs"):
        return
    report, cancel = executor.report_job_submission, executor.cancel_jobs
    submitted = {}

    def remember(submission: Any, **options: Any) -> None:
        submitted[submission.job] = submission
        report(submission, **options)

    def cancel_running(_: Any) -> None:
        cancel([submitted[job] for job in scheduler.running if job in submitted])

    executor.report_job_submission, executor.cancel_jobs = remember, cancel_running
