# Runs pending cases, and stores each in measured/<source>/<case id>/ as it ends.


rule measure:
    input:
        recipe=ancient("work/recipes/measure/{key}.json"),
    output:
        receipt="work/receipts/measure/{key}.json",
    log:
        "work/logs/measure/{key}.log",
    conda:
        "../envs/flatprof.yaml"
    resources:
        **driver.resources(),
    shell:
        '"$FLATPROF_PYTHON" -P "$FLATPROF_JOB" measure {wildcards.key} 2> {log:q}'


checkpoint finish_sweep:
    input:
        recipe=ancient("work/recipes/sweep/{key}.json"),
        batches=ancient(driver.needed_receipts("sweep")),
    output:
        receipt="work/receipts/sweep/{key}.json",
    log:
        "work/logs/sweep/{key}.log",
    localrule: True
    conda:
        "../envs/flatprof.yaml"
    shell:
        '"$FLATPROF_PYTHON" -P "$FLATPROF_JOB" sweep {wildcards.key} 2> {log:q}'


# Stands for a source or profile that cannot be planned while other jobs must go on.
rule planning_failed:
    output:
        receipt="work/receipts/plan/{key}.json",
    log:
        "work/logs/plan/{key}.log",
    localrule: True
    conda:
        "../envs/flatprof.yaml"
    shell:
        "echo 'The cause is printed when the run ends.' > {log:q}; exit 1"
