# What flatprof's own jobs need under --sdm conda. A profiler's environment is a source's `conda`.
channels:
  - conda-forge
dependencies:
  - python >=3.11
  - jinja2 >=3.1
  - msgspec >=0.19
  - numpy >=2
  - plotly >=6
  - pyarrow >=21
  - scipy >=1.13
  - pip
  - pip:
      - adbc-driver-sqlite >=1.7
