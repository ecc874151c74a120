# collect              normalize            publish                    report
# measured/<source>/ → work/tables/<key>/ → results/<profile>/<id>/ → results/<profile>/report.html
#
# The config is config.yaml, unless --configfile names another.


include: "rules/common.smk"
include: "rules/collect.smk"
include: "rules/normalize.smk"
include: "rules/publish.smk"
include: "rules/report.smk"


rule report:
    default_target: True
    input:
        driver.inputs("report", driver.profiles),
    localrule: True


rule publish:
    input:
        driver.inputs("latest", driver.profiles),
    localrule: True


rule normalize:
    input:
        driver.inputs("read", driver.sources),
    localrule: True


rule collect:
    input:
        driver.inputs("sweep", driver.sources),
    localrule: True


for profile in driver.profiles:

    rule:
        name:
            profile
        input:
            driver.inputs("report", [profile]),
        localrule: True
