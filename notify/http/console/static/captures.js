import { get } from "./api.js";
import { content } from "./content.js";
import { el, moment } from "./dom.js";
import { live } from "./live.js";
import { ask, button, card, empty, heading, link, table } from "./widgets.js";

export function captures({ samples }) {
  const toggle = samples ? link("Show samples", "sandbox") : link("Hide samples", "sandbox", { samples: "false" });
  return [
    heading("Sandbox", "The newest messages that were captured instead of being sent.", toggle),
    card(null, live(() => get("console/captures", { samples }), inbox)),
  ];
}

function inbox({ capturing, items }) {
  if (!capturing) {
    return empty("This tenant captures nothing", "Give it a provider such as ", el("code", "{type: sandbox, capture: captured.jsonl}"), ".");
  }
  if (!items.length) return empty("Nothing captured yet", "Send something with ", el("code", "notify send"), ".");
  const read = (message) => ask("Captured message", [
    content(message),
    el("p", link("See its timeline", "search", { q: message.provider_message_id })),
  ]);
  return table({
    Message: (row) => button((row.subject || row.body || (row.sensitive ? "Sensitive: see the capture file" : "No text")).slice(0, 90), () => read(row), "link"),
    To: (row) => row.to,
    Channel: (row) => row.channel,
    Captured: (row) => moment(row.at),
  }, items);
}
