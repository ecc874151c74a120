"use strict";

const COLORS = ["#2563c9", "#e0701b", "#1a9463", "#c93756", "#7d55c7",
                "#12a0b5", "#8c6239", "#d964b5", "#687385", "#a3a316"];
const SYMBOLS = ["circle", "diamond", "square"];
const CONFIG = {
  responsive: true,
  displaylogo: false,
  modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]],
};

// Plotly reads tags and entities in every label.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function axis(title, settings) {
  return {
    title: { text: plain(title), standoff: 8 },
    automargin: true,
    gridcolor: "#edf0f4",
    linecolor: "#c9d0da",
    zeroline: false,
    ...settings,
  };
}

// Logarithmic when the values span enough for it.
function scale(values) {
  const span = Math.max(...values) / Math.min(...values);
  if (!(span > 12 && Number.isFinite(span))) return { type: "linear" };
  const ticks = span > 300 ? { nticks: 6 } : { dtick: "D2" };
  return { type: "log", exponentformat: "SI", minorloglabels: "complete", ...ticks };
}

function plot(figure, traces, layout) {
  const legend = { orientation: "h", yref: "container", y: 0, yanchor: "bottom", x: 0, font: { size: 11 } };
  return Plotly.react(figure.querySelector(".plot"), traces, {
    font: { family: getComputedStyle(figure).fontFamily, size: 12, color: "#3c4656" },
    margin: { l: 56, r: 12, t: 14, b: 44 },
    hovermode: "closest",
    hoverlabel: { namelength: -1 },
    ...layout,
    legend: { ...legend, ...layout.legend },
  }, CONFIG);
}

function pointDetail(line, at) {
  if (line.labels) return `<br>${plain(line.labels[at])}`;
  if (!(line.rows?.[at] > 1)) return "";
  return `<br>median of ${line.rows[at].toLocaleString("en")} rows, ${line.low[at]} to ${line.high[at]}`;
}

function curveTrace(line, index, view) {
  const color = COLORS[index % COLORS.length];
  const trace = {
    name: plain(line.name),
    x: line.x,
    y: line.y,
    mode: view.joined ? "lines+markers" : "markers",
    line: { color, width: 1.4 },
    marker: {
      color,
      size: line.x.length > 60 && view.joined ? 3 : 5,
      opacity: view.joined ? 1 : 0.65,
      symbol: SYMBOLS[Math.floor(index / COLORS.length)],
    },
    text: line.x.map((_, at) => pointDetail(line, at)),
    hovertemplate: "%{y:,} at %{x:,}%{text}",
  };
  if (line.low) {
    trace.error_y = {
      array: line.high.map((high, at) => high - line.y[at]),
      arrayminus: line.low.map((low, at) => line.y[at] - low),
      color: color + "55",
      thickness: 1.2,
      width: 0,
    };
  }
  return trace;
}

const DRAW = {
  curve(figure, chart) {
    const view = chart.views[figure.querySelector("select").selectedIndex];
    figure.querySelector(".remarks").textContent = view.notes.join(" ");
    return plot(figure, view.lines.map((line, index) => curveTrace(line, index, view)), {
      xaxis: axis(view.size, scale(view.lines.flatMap((line) => line.x))),
      yaxis: axis(chart.figure, {
        ...scale(view.lines.flatMap((line) => line.y)),
        rangemode: "tozero",
        exponentformat: "none",
        separatethousands: true,
      }),
      showlegend: view.lines.length > 1,
      legend: { title: { text: plain(view.legend), side: "top", font: { size: 11 } } },
    });
  },

  quality(figure, strategies) {
    const { value: score, text: title } = figure.querySelector("select").selectedOptions[0];
    const traces = Object.entries(strategies).flatMap(([name, points], index) => {
      const color = COLORS[index];
      const size = points.length > 1 ? 6 : 11;
      const shared = { name, legendgroup: name, mode: "lines+markers", x: points.map((point) => point.size) };
      return [
        { ...shared, y: points.map((point) => point[score]), hovertemplate: "%{y:.1%} with %{x} variants",
          line: { color, width: 1.8 }, marker: { color, size } },
        { ...shared, y: points.map((point) => point[`cv_${score}`]), hovertemplate: "%{y:.1%} held out, with %{x} variants",
          line: { color, width: 1.2, dash: "dot" }, marker: { color, size, symbol: "circle-open" }, showlegend: false },
      ];
    });
    return plot(figure, traces, {
      xaxis: axis("list size", { rangemode: "tozero", tickformat: "d" }),
      yaxis: axis(title, { tickformat: ".1~%" }),
    });
  },
};

async function draw(figure) {
  await DRAW[figure.dataset.draw](figure, JSON.parse(figure.querySelector("script").textContent));
  figure.classList.add("drawn");
}

// A chart is drawn when it comes near the window, so that a long page opens as fast as a short one.
const nearWindow = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    nearWindow.unobserve(target);
    setTimeout(() => draw(target));
  }
}, { rootMargin: "300px" });

for (const figure of document.querySelectorAll("[data-draw]")) {
  nearWindow.observe(figure);
  figure.addEventListener("change", () => draw(figure));
}

addEventListener("beforeprint", () => document.querySelectorAll("[data-draw]:not(.drawn)").forEach(draw));

document.querySelector("#filter")?.addEventListener("input", ({ target }) => {
  for (const figure of document.querySelectorAll("#curves figure")) {
    figure.hidden = !figure.querySelector("h3").textContent.toLowerCase().includes(target.value.toLowerCase());
  }
  dispatchEvent(new Event("resize"));
});
