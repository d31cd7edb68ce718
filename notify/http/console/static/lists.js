import { get, may, post } from "./api.js";
import { counted, el, moment, number, svg } from "./dom.js";
import { live, paged } from "./live.js";
import { ask, button, card, empty, heading, link, statusBadge, table } from "./widgets.js";

const report = (id, query) => get(`notify/list/${encodeURIComponent(id)}`, query);

export function lists({ id, cursor, failed }) {
  if (id) {
    return [
      heading("List", el("code", id), link(failed ? "Show every member" : "Show only failures", "lists", { id, failed: failed ? "" : "true" })),
      live(() => report(id, { limit: 50, cursor, failed }), (list) => members(list, failed)),
    ];
  }
  const withProgress = async (list) => ({ ...list, ...(await report(list.id, { limit: 1 })) });
  const rows = (items) => table({
    List: (row) => link(row.key, "lists", { id: row.id }),
    Progress: progress,
    Members: (row) => number(row.total),
    Submitted: (row) => moment(row.sealed_at),
  }, items);
  const none = () => empty("No lists yet", "Send one message to each row of a CSV file with ", el("code", "notify list"), ".");
  return [
    heading("Lists", "One message to many members."),
    card(null, paged("console/lists", { limit: 10 }, (items) => (items.length ? rows(items) : none()), withProgress)),
  ];
}

function progress({ total, dispatched, failed, pending }) {
  return el("div",
    svg("svg", { class: "progress", viewBox: `0 0 ${total} 1`, preserveAspectRatio: "none", "aria-hidden": "true" },
      svg("rect", { class: "good", width: dispatched, height: 1 }),
      svg("rect", { class: "bad", x: dispatched, width: failed, height: 1 })),
    el("span.hint", `${number(dispatched)} dispatched, ${number(failed)} failed, ${number(pending)} pending`));
}

function members(list, failed) {
  const cancel = () => ask("Cancel the rest of this list?", el("p", "Members that are still unsent will not be sent."), "Do not send", async () =>
    `Cancelled ${counted((await post(`notify/list/${list.id}/cancel`)).cancelled, "member")}.`);
  const rows = table({
    Recipient: ({ to, notification_id: id }) => (id ? link(to ?? "Deleted", "notification", { id }) : el("span.hint", "Not stored")),
    Line: (row) => row.line,
    Status: (row) => statusBadge(row.status),
    Why: (row) => row.error_message,
  }, list.members);
  return [
    card(list.key, progress(list), el("div.actions", list.pending > 0 && may("manage") && button("Cancel the rest…", cancel))),
    card(null,
      list.members.length ? rows : empty("No members to show", failed ? "None has failed." : "They appear as the list is expanded."),
      el("div.actions.pager", list.next && link("Next", "lists", { id: list.id, failed, cursor: list.next }))),
  ];
}
