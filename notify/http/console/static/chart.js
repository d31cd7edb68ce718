// Charts over time. The drawing stretches to its box, and the labels are HTML so that they do not.

import { el, put, svg } from "./dom.js";

const WIDTH = 600, HEIGHT = 100;
const pointedAt = new Map(); // By title, so that a refresh does not lose the reader's place.

/** A round number, with a round half, that is at least `value`. */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 4, 6, 8, 10].find((times) => unit * times >= value);
}

function bars(series, x, y, slot) {
  const stacked = series[0].values.map(() => 0);
  return series.map(({ tone, values }) => svg("g", { class: `bars ${tone}` }, values.map((value, at) => {
    stacked[at] += value;
    const box = { x: x(at) - slot * 0.38, width: slot * 0.76, y: y(stacked[at]), height: HEIGHT - y(value) };
    return value > 0 && svg("rect", box);
  })));
}

function lines(series, x, y) {
  return series.map(({ tone, values }) => {
    // A gap stays a gap, and "h0" leaves a dot where a value stands alone.
    const steps = values.map((value, at) =>
      value === null ? "" : `${(values[at - 1] ?? null) === null ? "M" : "L"}${x(at)} ${y(value)}h0`);
    return svg("path", { class: `line ${tone}`, d: steps.join("") });
  });
}

/** Each of `series` has a name, a tone, and a value for each of `times`. */
export function chart({ title, about, times, series, format, stacked, least }) {
  const heights = times.map((_, at) => series.map(({ values }) => values[at] ?? 0))
    .map((values) => (stacked ? values.reduce((a, b) => a + b) : Math.max(...values)));
  const top = ceiling(Math.max(least, ...heights)), slot = WIDTH / times.length, last = times.length - 1;
  const x = (at) => (at + 0.5) * slot, y = (value) => HEIGHT * (1 - value / top);
  const cursor = svg("rect", { class: "cursor", height: HEIGHT });
  const legend = el("div.legend");

  function point(at) {
    pointedAt.set(title, at);
    cursor.setAttribute("x", (at ?? 0) * slot);
    cursor.setAttribute("width", at === null ? 0 : slot);
    const reading = (value) => el("strong", value === null ? "none" : format(value));
    put(legend,
      series.map(({ name, tone, values }) => el(`span.key.${tone}`, name, at !== null && reading(values[at]))),
      at !== null && el("span", times[at]));
  }
  const within = (at) => Math.min(last, Math.max(0, at));
  const drawing = svg("svg", {
    viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", tabindex: 0, role: "img",
    "aria-label": `${title}. ${about}. Peak: ${format(Math.max(...heights))}. Arrow keys read each value.`,
    onpointermove: ({ clientX }) => {
      const { left, width } = drawing.getBoundingClientRect();
      point(within(Math.floor(((clientX - left) / width) * times.length)));
    },
    onpointerleave: () => point(null),
    onkeydown: ({ key }) => {
      const move = { ArrowLeft: -1, ArrowRight: 1 }[key];
      if (move) point(within((pointedAt.get(title) ?? times.length) + move));
      if (key === "Tab" || key === "Escape") point(null);
    },
  }, svg("path", { class: "grid", d: [0, HEIGHT / 2, HEIGHT].map((at) => `M0 ${at}H${WIDTH}`).join("") }),
  cursor, (stacked ? bars : lines)(series, x, y, slot));
  const kept = pointedAt.get(title) ?? null;
  point(kept === null ? null : within(kept));

  return el("section.card", el("h2", title, el("small", about)),
    el("div.chart",
      el("div.y", [format(top), format(top / 2), "0"].map((label) => el("span", label))),
      drawing,
      el("div.x", [0, Math.floor(last / 2), last].map((at) => el("span", times[at])))),
    legend);
}
