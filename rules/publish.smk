# Checks and exports a profile's rows into results/<profile>/<id>/, then points latest at it.


rule build_profile:
    input:
        recipe=ancient("work/recipes/build/{key}.json"),
        tables=ancient(driver.needed_receipts("build")),
    output:
        receipt="work/receipts/build/{key}.json",
    log:
        "work/logs/build/{key}.log",
    localrule: True
    conda:
        "../envs/flatprof.yaml"
    shell:
        '"$FLATPROF_PYTHON" -P "$FLATPROF_JOB" build {wildcards.key} 2> {log:q}'


rule move_latest:
    input:
        built=ancient("work/receipts/build/{key}.json"),
    output:
        receipt="work/receipts/latest/{key}.json",
    log:
        "work/logs/latest/{key}.log",
    localrule: True
    conda:
        "../envs/flatprof.yaml"
    shell:
        '"$FLATPROF_PYTHON" -P "$FLATPROF_JOB" latest {wildcards.key} 2> {log:q}'
