import { get } from "./api.js";
import { el, moment } from "./dom.js";
import { live, paged } from "./live.js";
import { OUTCOMES, card, channelField, empty, field, filters, heading, link, select, statusBadge, statusName, table } from "./widgets.js";

const MOST_FOUND = 100;
const nothing = () => empty("No notification matches",
  "A search needs the whole id, key or address. One that was sent just now takes a moment to appear.");

export function search({ q = "", status, channel }) {
  const statuses = OUTCOMES.flatMap(({ statuses }) => statuses).map((name) => [name, statusName(name)]);
  const results = q.trim()
    ? live(() => get("explain", { q: q.trim(), limit: MOST_FOUND }), (found) => named(found, status, channel))
    : paged("deliveries", { status, channel }, (items) => (items.length ? newest(items) : nothing()));
  return [
    heading("Search", "Find a notification, and see what became of it."),
    filters("search", "Search",
      field("Id, key, recipient or provider’s message id", el("input", { name: "q", type: "search", value: q, autocomplete: "off" })),
      field("Status", select("status", [["", "Any"], ...statuses], status)),
      channelField(channel)),
    card(null, results),
  ];
}

const newest = (items) => table({
  Key: (row) => link(row.idempotency_key, "notification", { id: row.id }),
  Status: (row) => statusBadge(row.status),
  Channel: (row) => row.channel,
  Provider: (row) => row.provider,
  Why: (row) => (row.error_code || row.waiting_for) && el("code", row.waiting_for ?? row.error_code),
  Accepted: (row) => moment(row.accepted_at),
}, items);

function named({ stories, rejections, more }, status, channel) {
  const rows = stories.filter((story) => (!status || story.status === status) && (!channel || story.channel === channel));
  return [
    rejections.map(({ at, text }) => el("p.notice.warn", moment(at), ": ", text)),
    rows.length > 0 && table({
      Key: (row) => link(row.idempotency_key, "notification", { id: row.notification_id }),
      Status: (row) => statusBadge(row.status),
      Channel: (row) => row.channel,
      Summary: (row) => row.summary,
      Accepted: (row) => row.steps[0] && moment(row.steps[0].at),
    }, rows),
    !rows.length && !rejections.length && nothing(),
    more && el("p.hint", `Only the newest ${MOST_FOUND} were searched.`),
  ];
}
