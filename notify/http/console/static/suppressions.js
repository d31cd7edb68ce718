import { may, post, remove } from "./api.js";
import { el, moment, words } from "./dom.js";
import { paged } from "./live.js";
import { ask, button, card, channelField, empty, field, filters, heading, select, table } from "./widgets.js";

const REASONS = ["manual", "opt_out", "complaint", "hard_bounce", "dead_endpoint"];

export function suppressions({ to, channel }) {
  const rows = (items) => table({
    Address: (row) => row.to,
    Channel: (row) => row.channel ?? "all",
    Reason: (row) => words(row.reason),
    Source: (row) => row.source,
    Since: (row) => moment(row.created_at),
    Until: (row) => (row.expires_at ? moment(row.expires_at) : "No end"),
    ...(may("manage") && { Action: (row) => button("Lift…", () => lift(row)) }),
  }, items);
  const none = () => (to
    ? empty("This address is not suppressed", "Clear the search to see those that are.")
    : empty("No address is suppressed", "Bounces, complaints and opt-outs are added here as providers report them."));
  return [
    heading("Suppressions", "Addresses that are never written to.", may("manage") && button("Suppress an address…", add, "primary")),
    filters("suppressions", "Look up",
      field("Address", el("input", { name: "to", type: "search", value: to, autocomplete: "off" })),
      channelField(channel)),
    card(null, paged("suppressions", { to, channel }, (items) => (items.length ? rows(items) : none()))),
  ];
}

function add() {
  const fields = [
    field("Email address, phone number, URL or token", el("input", { name: "to", required: true, autocomplete: "off" })),
    channelField(),
    field("Reason", select("reason", REASONS.map((name) => [name, words(name)]))),
  ];
  ask("Suppress an address", fields, "Suppress", async (values) =>
    ((await post("suppressions", values)).changed ? "Suppressed." : "It was suppressed already."));
}

function lift({ to, channel, reason }) {
  const warning = el("p", el("strong", to), ` was suppressed for this reason: ${words(reason).toLowerCase()}. Lift it only if they want your messages.`);
  ask("Lift this suppression?", warning, "Lift", async () => {
    const { changed, remaining } = await remove("suppressions", { to, channel, reason });
    const left = (remaining ?? []).map((row) => `${words(row.reason).toLowerCase()} (${row.channel ?? "all channels"})`);
    return `${changed ? "Lifted." : "It was lifted already."}${left.length ? ` Still suppressed: ${left.join(", ")}.` : ""}`;
  });
}
