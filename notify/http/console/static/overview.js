import { get } from "./api.js";
import { chart } from "./chart.js";
import { counted, duration, el, number } from "./dom.js";
import { live } from "./live.js";
import { OUTCOMES, address, badge, card, empty, heading, link, table } from "./widgets.js";

const RANGES = { "5m": "5 min", "1h": "1 hour", "6h": "6 hours", "24h": "1 day", "7d": "7 days" };
const sum = (values) => values.reduce((a, b) => a + b, 0);
const rounded = (value) => value.toLocaleString([], { notation: "compact", maximumSignificantDigits: 3 });

export function overview({ range = "5m" }) {
  const ranges = Object.entries(RANGES).map(([value, name]) =>
    el("a", { href: address("overview", { range: value }), "aria-current": value === range && "true" }, name));
  const health = () => Promise.all([get("console/providers", { range }), get("pauses")]);
  return [
    heading("Overview", "What was accepted, and how it stands now.", el("nav.tabs", { "aria-label": "Range" }, ranges)),
    live(() => get("pauses"), ({ items }) => items.length > 0 &&
      el("p.notice.warn", `Messages are held by ${counted(items.length, "pause")}. `, link("See the kill switch", "kill-switch"))),
    live(() => get("console/traffic", { range }), traffic),
    card(["Providers", el("small", "Among the range’s newest 5,000 notifications")], live(health, providers)),
  ];
}

function traffic({ buckets, step, complete }) {
  const accepted = buckets.map(({ statuses }) => sum(Object.values(statuses))), total = sum(accepted);
  if (!total) {
    return card(null, empty("Nothing was accepted in this range",
      "Choose a longer range, or send something with ", el("code", "notify send"), "."));
  }
  const style = { weekday: step > 600 ? "short" : undefined, hour: "numeric", minute: "2-digit", second: step < 60 ? "2-digit" : undefined };
  const times = buckets.map(({ start }) => new Date(start).toLocaleString([], style));
  const outcomes = OUTCOMES.map((outcome) =>
    ({ ...outcome, values: buckets.map(({ statuses }) => sum(outcome.statuses.map((status) => statuses[status] ?? 0))) }));
  const tile = (name, tone, count, note) => el("div.card.tile", el(`span.key.${tone}`, name), el("strong", number(count)), el("span.hint", note));
  const share = (count) => `${(count / total).toLocaleString([], { style: "percent", maximumFractionDigits: 1 })} of accepted`;
  return [
    !complete && el("p.notice.warn", `There is too much to count quickly, so these figures go back only to ${times[0]}.`),
    el("div.tiles",
      tile("Accepted", "accent", total, `Since ${times[0]}`),
      outcomes.map(({ name, tone, values }) => tile(name, tone, sum(values), share(sum(values))))),
    chart({ title: "Outcomes", about: `For each ${duration(step)}`, times, series: outcomes, format: number, stacked: true, least: 2 }),
    el("div.columns",
      chart({
        title: "Throughput", about: "Accepted per minute", times, format: rounded, least: 0.01,
        series: [{ name: "Accepted", tone: "accent", values: accepted.map((count) => (count * 60) / step) }],
      }),
      chart({
        title: "Latency", about: "From request to delivery, sampled", times, format: duration, least: 0.01,
        series: [
          { name: "95th percentile", tone: "warn", values: buckets.map(({ p95 }) => p95) },
          { name: "Median", tone: "accent", values: buckets.map(({ p50 }) => p50) },
        ],
      })),
  ];
}

function providers([{ items }, pauses]) {
  if (!items.length) return empty("This tenant has no providers", "Add one to the configuration.");
  const paused = ({ name, channels }) => pauses.items.some(({ provider, channel }) =>
    [null, name].includes(provider) && (!channel || channels.includes(channel)));
  const breakers = { closed: ["Closed", "good"], open: ["Open", "bad"], unknown: ["No worker here", "quiet"] };
  return table({
    Provider: (row) => [el("strong", row.name), " ", paused(row) && badge("Paused", "warn")],
    Type: (row) => row.type,
    Channels: (row) => row.channels.join(", "),
    Breaker: (row) => badge(...breakers[row.breaker]),
    Delivered: (row) => number(row.delivered),
    "Under way": (row) => number(row.open),
    Failed: (row) => number(row.failed),
    "Last error": (row) => row.last_error && el("code", row.last_error),
  }, items);
}
