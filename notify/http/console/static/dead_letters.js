import { el, moment } from "./dom.js";
import { paged } from "./live.js";
import { redriveButton } from "./redrive.js";
import { FAILURES, card, channelField, empty, field, filters, heading, link, select, statusName, table } from "./widgets.js";

export function deadLetters({ status = "dead", channel }) {
  const rows = (items) => table({
    Key: (row) => link(row.idempotency_key, "notification", { id: row.id }),
    Error: (row) => el("div", el("code", row.error_code), el("div.hint", row.error_message)),
    Channel: (row) => row.channel,
    Provider: (row) => row.provider,
    Attempts: (row) => row.attempts,
    Failed: (row) => moment(row.finished_at),
  }, items);
  const none = () => empty("No dead letters", "None has this status. The filter shows the other ways to fail.");
  return [
    heading("Dead letters", "Notifications that failed for good. Nothing is sent again until someone says so.",
      redriveButton("Redrive these…", { statuses: [status], channel })),
    filters("dead-letters", "Filter",
      field("Status", select("status", FAILURES.map((name) => [name, statusName(name)]), status)),
      channelField(channel)),
    card(null, paged("deliveries", { status, channel }, (items) => (items.length ? rows(items) : none()))),
  ];
}
