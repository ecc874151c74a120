"""The page as a reader meets it, in headless Chromium. Rows written here are made up."""

import csv

import pytest

from support.direct import source

HOSTILE = ["</script><img src=x onerror=alert(1)>", "<a href=x>&amp;%{y}</a>", "=1+1"]


def sweep(op="add", factor=1):
    sizes = [(n, k) for n in (8, 16, 64, 512) for k in (1, 2)]
    return [{"op": op, "n": n, "k": k, "time_us": (n + k) * factor} for n, k in sizes]


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_text_contents()]


def test_a_frontier_profile_has_a_chart_and_a_line_of_coverage_per_op(viewer, build, corpus):
    profile = build(source("frontier", corpus / "frontier/compute/h800/Qwen3-30B-A3B-tiny"))
    page = viewer.show(profile)
    ops = sorted(set(profile.measurements["op"]))
    assert texts(page, "#curves h3") == texts(page, "#coverage .op") == ops
    assert len(texts(page, ".finding")) == len(profile.manifest["findings"]) > 0
    assert profile.manifest["id"] in page.inner_text("header")


def test_a_trace_ranks_its_kernels_as_nsys_does(viewer, build, corpus):
    page = viewer.show(build(source("nsys", corpus / "nsys/h100_2gpu_1s.sqlite.xz")))
    with (corpus / "nsys/expected/h100_2gpu_1s_cuda_gpu_kern_sum.csv").open() as stream:
        expected = list(csv.DictReader(stream))[:15]
    for row, kernel in zip(page.locator("#trace tr:has(td)").all(), expected, strict=False):
        name, _, _, share, count, *_ = texts(row, "td")
        assert name[:300] == kernel["Name"][:300]
        assert (share, count) == (f"{kernel['Time (%)']}%", kernel["Instances"])
    assert texts(page, "#trace h3") == ["Kernels", "Copies", "Ranges"]


def test_a_tuning_profile_shows_list_quality_against_size(viewer, build, corpus):
    options = {"op": "mm", "columns": {"variant": "config"}}
    timm = source("table", corpus / "tuning/triton_mm_a100_timm.tsv.gz", options=options)
    page = viewer.show(build(timm, export={"quicktune": {"size": 16}}))
    assert texts(page, "#lists .chosen td")[:3] == ["greedy", "16", "99.0%"]
    line = page.eval_on_selector("#lists .plot", "plot => plot.data[0]")
    assert line["y"][line["x"].index(16)] == pytest.approx(0.9903, abs=1e-4)
    assert "fastest row, of 254 variants" in page.inner_text("#curves")


def test_the_change_since_the_previous_profile_names_the_op(viewer, made_up):
    previous = made_up(sweep("add") + sweep("mul") + sweep("gone"))
    page = viewer.show(made_up(sweep("add") + sweep("mul", 1.25)), previous)
    assert texts(page, "#change tr:has(td)")[1:3] == ["mul +25.0% 8 0 0 0", "add 0.0% 0 0 0 8"]
    assert "No longer measured: 8 keys in 1 op" in texts(page, "#change summary")


@pytest.mark.parametrize(
    ("rows", "words"), [(sweep("mul"), "share no key"), (sweep(factor=1000), "unit slip")]
)
def test_a_previous_profile_that_does_not_compare_is_explained(viewer, made_up, rows, words):
    assert words in viewer.show(made_up(rows), made_up(sweep())).inner_text("#change")


def test_the_reader_can_filter_ops_and_choose_another_size(viewer, made_up):
    page = viewer.show(made_up([row for op in "abcde" for row in sweep(f"op_{op}")]))
    page.fill("#filter", "OP_B")
    assert texts(page, "#curves h3:visible") == ["op_b"]
    assert texts(page, "figure:visible .xtitle") == ["n"]
    page.select_option("select:visible", "k")
    page.locator("figure:visible .xtitle", has_text="k").wait_for()


@pytest.mark.parametrize("text", HOSTILE)
def test_hostile_text_stays_text(viewer, made_up, text):
    def profile(factor):
        rows = [
            {"kind": kind, "op": text, "device": text, "variant": variant, text: n}
            | {"time_us": n * len(variant) * factor}
            for kind in ("op", "kernel")
            for variant in (text, "x")
            for n in (1, 2, 4, 4)
        ]
        return made_up(rows, meta={text: text}, export={"quicktune": {}})

    page = viewer.show(profile(2), profile(1), charts=3)
    page.eval_on_selector(
        "#curves .plot", "plot => Plotly.Fx.hover(plot, [{curveNumber: 0, pointNumber: 0}])"
    )
    assert page.locator("img, a[href=x], .plot a").count() == 0
    for place in ("#change td", "#trace td", "#curves h3", "#coverage td", ".xtitle"):
        assert text in texts(page, place), place
    for place in ("header", "#findings li", "#lists h3", "#curves .legendtext", ".hovertext"):
        assert text[:24] in "".join(texts(page, place)), place
