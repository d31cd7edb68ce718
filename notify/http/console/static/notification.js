import { get, may, post } from "./api.js";
import { content } from "./content.js";
import { el, moment } from "./dom.js";
import { live } from "./live.js";
import { redriveButton } from "./redrive.js";
import { ask, button, card, empty, facts, heading, statusBadge, toneOf } from "./widgets.js";

export function notification({ id = "" }) {
  const path = `deliveries/${encodeURIComponent(id)}`;
  const load = () => Promise.all([get(path), get("explain", { q: id, by: "id" })]);
  const kept = (message) => (message ? content(message) : empty("No content is shown",
    "It has been deleted, on schedule or on request, or its category is sensitive."));
  return [
    heading("Notification", el("code", id)),
    el("div.columns",
      live(load, ([delivery, { stories }]) => [summary(delivery, stories[0], path), stories.map(timeline)]),
      // A separate region, so that a change of status does not reload the message being read.
      card("Content", live(async () => (await get(path)).content, kept, 15))),
  ];
}

function summary(delivery, story, path) {
  const cancel = () => ask("Cancel this notification?", el("p", "It will not be sent."), "Do not send", async () => {
    await post(`${path}/cancel`);
    return "Cancelled.";
  });
  return card([delivery.idempotency_key, statusBadge(delivery.status)],
    el("p.lead", story.summary),
    story.next.map((sentence) => el("p", quoted(sentence))),
    facts({
      Channel: delivery.channel,
      Provider: delivery.provider,
      "Provider’s id": delivery.provider_message_id && el("code", delivery.provider_message_id),
      Attempts: delivery.attempts,
      Run: delivery.run,
    }),
    el("p.hint", story.facts.join(" ")),
    el("div.actions",
      delivery.finished_at && delivery.status !== "delivered" && redriveButton("Redrive…", { ids: [delivery.id] }),
      may("manage") && ["pending", "failed"].includes(delivery.status) && button("Cancel…", cancel)));
}

const quoted = (sentence) => sentence.split("`").map((part, at) => (at % 2 ? el("code", part) : part));

const timeline = ({ steps }, age) => card(age ? "An earlier use of this key" : "Timeline",
  el("ol.timeline", steps.map(({ at, status, text, config }) =>
    el(`li.${toneOf(status)}`, el("span.hint", moment(at), ` · configuration ${config}`), el("div", quoted(text))))));
