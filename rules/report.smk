# Writes results/<profile>/report.html for the latest profile.


rule write_report:
    input:
        latest=ancient("work/receipts/latest/{key}.json"),
    output:
        receipt="work/receipts/report/{key}.json",
    log:
        "work/logs/report/{key}.log",
    localrule: True
    conda:
        "../envs/flatprof.yaml"
    shell:
        '"$FLATPROF_PYTHON" -P "$FLATPROF_JOB" report {wildcards.key} 2> {log:q}'
