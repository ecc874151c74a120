# Every job turns a recipe into a receipt. Both are named by a key: a digest of all that the
# result depends on. Timestamps therefore mean nothing, and all inputs are ancient().
# Measurements and profiles are never outputs, because Snakemake deletes outputs.

from flatprof.workflow.driver import Driver

driver = Driver(workflow, checkpoints)


wildcard_constraints:
    key="[0-9a-f]+",


onstart:
    driver.started()
