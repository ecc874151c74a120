"""The page as a reader meets it, in headless Chromium. All measurements here are made up."""

import pytest

HOSTILE = [
    "</script><img src=x onerror=alert(1)>",
    "<b>bold</b> &amp; <a href='x'>%{y}</a>",
    "=1+1",
]


def sweep(**row):
    return [
        {"op": "add", "n": n, "k": k, "time_us": n + k} | row for n in (8, 64, 512) for k in (1, 2)
    ]


def test_choosing_another_size_redraws_the_chart(viewer, made_up):
    page = viewer.show(made_up(sweep()))
    assert page.locator(".xtitle").text_content() == "n"
    page.select_option("#curves select", "k")
    page.locator(".xtitle", has_text="k").wait_for()


def test_the_filter_hides_other_ops(viewer, made_up):
    page = viewer.show(made_up([row for op in "abcde" for row in sweep(op=f"op_{op}")]))
    page.fill("#filter", "OP_C")
    assert page.locator("#curves h3:visible").all_text_contents() == ["op_c"]


@pytest.mark.parametrize("text", HOSTILE)
def test_hostile_text_stays_text(viewer, made_up, text):
    rows = [
        {"kind": kind, "op": text, "device": text, "variant": variant, text: n, "time_us": n}
        for kind in ("op", "kernel")
        for variant in (text, "other")
        for n in (1, 2, 4)
    ]
    rows = [row | {"time_us": row["time_us"] * len(row["variant"])} for row in rows]
    finding = {"check": "noise", "level": "warn", "message": text, "count": 1, "examples": [text]}
    profile = made_up(rows, meta={text: text}, inputs={text: "0"}, environment=[{"driver": text}])
    page = viewer.show(profile, findings=[finding])

    assert page.locator("img, a[href=x], .plot a, .plot tspan[style*=bold]").count() == 0
    for place in (
        "#trace td",
        "#curves h3",
        "#coverage td",
        "#findings li",
        "#origin td",
        ".xtitle",
    ):
        assert text in [found.strip() for found in page.locator(place).all_text_contents()], place
    assert any(
        name.startswith(text[:20]) for name in page.locator(".legendtext").all_text_contents()
    )
