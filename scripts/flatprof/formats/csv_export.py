"""Export `csv`: the measurements table as text."""

from flatprof.formats.export import Export, Exporting
from flatprof.table.csv_writer import as_spreadsheet_text, write_header, write_rows
from flatprof.table.schema import SCHEMA, TEXT_COLUMNS


def write(job: Exporting) -> None:
    with (job.folder / "measurements.csv").open("wb") as stream:
        write_header(stream, SCHEMA.names)
        for batch in job.rows.batches():
            columns = [
                as_spreadsheet_text(batch[name]) if name in TEXT_COLUMNS else batch[name]
                for name in SCHEMA.names
            ]
            write_rows(stream, columns)


EXPORT = Export(write)
