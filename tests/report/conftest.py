import itertools
import shutil
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import Page, sync_playwright

from flatprof.digest import file_digest
from flatprof.report.page import write_report
from flatprof.store.profile import TABLE, Profile
from flatprof.table.columns import constant_text
from flatprof.table.params import params_json
from flatprof.table.schema import READER_SCHEMA, SCHEMA, measurements
from support.needs import need


@pytest.fixture
def made_up(tmp_path):
    """Make a profile from rows such as {"op": "add", "time_us": 2, "n": 8}, or from a table.

    Keys that are not columns are params. `files` are published beside the table.
    """
    numbers = itertools.count()

    def make(rows, files=None, **manifest):
        table = rows if isinstance(rows, pa.Table) else _table(rows)
        for column in ("source", "file"):
            table = table.append_column(column, constant_text("made-up", len(table)))
        folder = tmp_path / f"profile{next(numbers)}"
        folder.mkdir()
        pq.write_table(table.select(SCHEMA.names), folder / TABLE)
        for name, text in (files or {}).items():
            (folder / name).write_text(text)
        counts = dict.fromkeys(("read", "published", "measured"), len(table))
        defaults = {
            "id": folder.name,
            "name": "p",
            "meta": {},
            "inputs": {},
            "outputs": {path.name: file_digest(path) for path in folder.iterdir()},
            "rows": counts | {"dropped_by_where": 0, "dropped_as_duplicates": 0},
            "sources": {},
            "exports": {},
            "environment": [],
        }
        return Profile(folder, defaults | manifest)

    return make


def _table(rows):
    names = {name for row in rows for name in row} & set(READER_SCHEMA.names)
    params = [params_json({k: v for k, v in row.items() if k not in names}) for row in rows]
    columns = {name: [row.get(name) for row in rows] for name in names}
    return measurements(len(rows), params=params, **columns)


@pytest.fixture(scope="module")
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    need(program, "no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--disable-background-networking"]
        )


@dataclass
class Viewer:
    page: Page
    default_path: object

    def show(self, profile, previous=None, findings=()):
        write_report(profile, previous, list(findings), self.default_path)
        return self.open(self.default_path)

    def open(self, path):
        """The page, once every chart has been scrolled to and drawn."""
        self.page.goto(path.as_uri())
        for figure in self.page.locator("[data-draw]").all():
            figure.scroll_into_view_if_needed()
            figure.and_(self.page.locator(".drawn")).wait_for()
        return self.page


@pytest.fixture
def viewer(chromium, tmp_path):
    """An offline browser. A request, a dialog or a word on the console fails the test."""
    complaints = []

    def refuse(route):
        complaints.append(f"request for {route.request.url}")
        route.abort()

    with chromium.new_context(offline=True) as context:
        context.route(lambda url: not url.endswith("/report.html"), refuse)
        page = context.new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        yield Viewer(page, tmp_path / "report.html")
    assert not complaints
