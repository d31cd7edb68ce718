import { may } from "./api.js";
import { el, moment } from "./dom.js";
import { paged } from "./live.js";
import { card, empty, heading, link, table } from "./widgets.js";

export function rejections({ all }) {
  const rows = (items) => table({
    Key: (row) => row.idempotency_key ?? el("span.hint", "Unreadable"),
    ...(all && { Tenant: (row) => row.tenant }),
    Reason: (row) => el("div", el("code", row.code), el("div.hint", row.message)),
    Record: (row) => el("code", `${row.topic}/${row.partition}/${row.offset}`),
    Rejected: (row) => moment(row.rejected_at),
  }, items);
  const none = () => empty("No rejections", "A record on Kafka that cannot be accepted appears here, with its reason.");
  const scope = all ? link("Only this tenant’s", "rejections") : link("Show all, even with no tenant", "rejections", { all: 1 });
  return [
    heading("Rejections", "Records that could not be accepted. Correct the request, and publish it again.", may("administer") && scope),
    card(null, paged(`${all ? "admin/" : ""}console/rejections`, {}, (items) => (items.length ? rows(items) : none()))),
  ];
}
