"""Small made-up inputs of format `table`."""


def table_text(rows=3, op="gemm", time_us=10):
    lines = [f"{op},{size},{time_us + size}" for size in range(1, rows + 1)]
    return "\n".join(["op,size,time_us", *lines]) + "\n"


def table_source(path, **settings):
    return {"format": "table", "path": path, **settings}
