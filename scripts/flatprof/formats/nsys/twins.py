"""Counting a capture once, however many views of it a folder holds."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from flatprof.formats.base import Candidate
from flatprof.formats.nsys.reports import REPORTS, is_coarse
from flatprof.formats.nsys.tables import Table

DATABASE, REPORT = "sqlite", "report"
EMPTY, FAILED, HOST_ONLY = "empty stats", "failed stats", "other stats"
_WITHOUT_DATA = {
    EMPTY: "nsys had no data for this report",
    FAILED: "`nsys stats` printed an error and no table",
    HOST_ONLY: "a report of host time, or another that is not read",
}

REPORT_NAME = re.compile(
    r"(?:^|[._-])(?:(?:cuda|nvtx|osrt|um)(?:_[a-z]+)*?_(?:sum|trace)"
    r"|(?:gpu|nvtx|cudaapi|osrt|kernexec)[a-z]*(?:sum|trace))(?:_(?:base|mangled|nvtx-name))*(?![a-z])"
)
_ENDINGS = re.compile(
    r"(?:\.(?:nsys-rep|qdrep|sqlite3?|db|[ct]sv|txt|log|out|stdout|stats|[num]?sec))+$", re.I
)
_WORTH = {"kernel": 4, "range": 2, "copy": 1}


@dataclass(frozen=True)
class Offer:
    """The kinds of rows that a table or a file gives, and how far it is from the best source."""

    kinds: frozenset[str]
    loss: int

    @classmethod
    def of(cls, table: Table) -> "Offer":
        assert table.report
        # Rounded times cost more than shortened names, and those more than a poorer report.
        loss = 100 * is_coarse(table.names) + 10 * table.is_aligned + REPORTS.index(table.report)
        return cls(table.report.kinds, loss)


def best_offers(offers: Sequence[Offer]) -> list[int]:
    """The offers that together give most and nothing twice. Ties go to the earlier."""
    best_of_kinds: dict[frozenset[str], int] = {}
    for index in sorted(range(len(offers)), key=lambda index: offers[index].loss):
        best_of_kinds.setdefault(offers[index].kinds, index)

    def merit(choice: tuple[int, ...]) -> tuple[bool, int, int]:
        kinds = [kind for index in choice for kind in offers[index].kinds]
        loss = sum(offers[index].loss for index in choice)
        return len(kinds) == len(set(kinds)), sum(map(_WORTH.__getitem__, kinds)), -loss

    sizes = range(len(_WORTH) + 1)
    choices = [one for n in sizes for one in itertools.combinations(best_of_kinds.values(), n)]
    best = max(choices, key=merit)
    return sorted(best)


def stats_view(tables: Sequence[Table]) -> str:
    """The view of a file with these tables. It holds all that `leave_out` needs to know."""
    offers = [Offer.of(table) for table in tables]
    captures = {table.capture for table in tables}
    return json.dumps(
        {
            "kinds": sorted({kind for offer in offers for kind in offer.kinds}),
            "loss": sum(offers[index].loss for index in best_offers(offers)),
            "capture": captures.pop() if len(captures) == 1 else None,
        }
    )


def leave_out(candidates: Sequence[Candidate]) -> Iterator[tuple[Candidate, str]]:
    whole = {_stem(one.name) for one in candidates if one.view in (DATABASE, REPORT)}
    captures = defaultdict(list)
    for candidate in sorted(candidates, key=lambda one: (len(one.name), one.name)):
        if candidate.view in _WITHOUT_DATA:
            yield candidate, _WITHOUT_DATA[candidate.view]
        else:
            captures[_capture_of(candidate, whole)].append(candidate)
    for views in captures.values():
        kept = _richest(views)
        reason = f"another view of the capture in {' and '.join(one.name for one in kept)}"
        yield from ((candidate, reason) for candidate in views if candidate not in kept)


def _richest(views: list[Candidate]) -> list[Candidate]:
    """A report comes last, so that what is read does not depend on nsys being installed."""
    databases = [one for one in views if one.view == DATABASE]
    stats = [one for one in views if one.view not in (DATABASE, REPORT)]
    if databases or not stats:
        return (databases or views)[:1]
    described = [json.loads(one.view) for one in stats]
    offers = [Offer(frozenset(view["kinds"]), view["loss"]) for view in described]
    # A file that offers nothing is damaged. It stays, so that reading it fails.
    chosen = best_offers(offers)
    return [one for at, one in enumerate(stats) if at in chosen or not offers[at].kinds]


def _capture_of(candidate: Candidate, whole: set[str]) -> str:
    if candidate.view in (DATABASE, REPORT):
        return _stem(candidate.name)
    # Ranks on different nodes may all call their capture report1, so a banner alone proves nothing.
    named = json.loads(candidate.view)["capture"]
    if named and (_stem(named) in whole or candidate.name.startswith(f"{_stem(named)}.stdout")):
        return _stem(named)
    return _stem(REPORT_NAME.sub("", candidate.name))


def _stem(name: str) -> str:
    return _ENDINGS.sub("", name)
