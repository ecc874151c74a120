# Reads input files into work/tables/<key>/. Only a large file is worth a cluster job.


rule read_batch:
    input:
        recipe=ancient("work/recipes/read/{key}.json"),
    output:
        receipt="work/receipts/read/{key}.json",
    log:
        "work/logs/read/{key}.log",
    localrule: True
    conda:
        "../envs/flatprof.yaml"
    shell:
        '"$FLATPROF_PYTHON" -P "$FLATPROF_JOB" read {wildcards.key} 2> {log:q}'


rule read_large_file:
    input:
        recipe=ancient("work/recipes/read/large-{key}.json"),
    output:
        receipt="work/receipts/read/large-{key}.json",
    log:
        "work/logs/read/large-{key}.log",
    conda:
        "../envs/flatprof.yaml"
    shell:
        '"$FLATPROF_PYTHON" -P "$FLATPROF_JOB" read large-{wildcards.key} 2> {log:q}'
