// The parts that pages are made of.

import { given } from "./api.js";
import { el, words } from "./dom.js";

export const CHANNELS = ["email", "sms", "whatsapp", "push", "chat", "webhook"];
export const OUTCOMES = [
  { name: "Delivered", tone: "good", statuses: ["delivered"] },
  { name: "Under way", tone: "busy", statuses: ["pending", "sending", "failed", "sent", "in_doubt"] },
  { name: "Failed", tone: "bad", statuses: ["dead", "undelivered", "unknown_timeout"] },
  { name: "Withheld", tone: "quiet", statuses: ["suppressed", "expired", "cancelled"] },
];
export const FAILURES = OUTCOMES.find(({ name }) => name === "Failed").statuses;

export const toneOf = (status) => OUTCOMES.find(({ statuses }) => statuses.includes(status))?.tone ?? "bad";
export const badge = (text, tone) => el(`span.badge.${tone}`, text);
export const statusName = (status) => (status === "failed" ? "Failed, will retry" : words(status));
export const statusBadge = (status) => badge(statusName(status), toneOf(status));

export function address(page, query = {}) {
  const search = new URLSearchParams(given(query)).toString();
  return `#/${page}${search && "?"}${search}`;
}

export const link = (text, page, query) => el("a", { href: address(page, query) }, text);
export const button = (text, onclick, kind = "plain") => el(`button.${kind}`, { type: "button", onclick }, text);
export const empty = (title, ...advice) => el("div.empty", el("strong", title), el("p", advice));
export const field = (label, control) => el("label.field", el("span", label), control);

export const heading = (title, about, ...actions) =>
  el("header.heading", el("div", el("h1", { tabindex: -1 }, title), el("p", about)), el("div.actions", actions));

export const card = (title, ...children) => el("section.card", title && el("h2", title), children);

/** Each option is a value, or a value and its label. */
export function select(name, options, chosen) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  const nodes = pairs.map(([value, label]) => new Option(label, value, false, value === chosen));
  return el("select", { name }, nodes);
}

export const channelField = (chosen) => field("Channel", select("channel", [["", "All"], ...CHANNELS], chosen));

/** Filters live in the address, so that Back, reloading and sharing all work. */
export function filters(page, action, ...fields) {
  const onsubmit = (event) => {
    event.preventDefault();
    const before = location.hash;
    location.hash = address(page, Object.fromEntries(new FormData(event.target)));
    if (location.hash === before) dispatchEvent(new Event("hashchange"));
  };
  return el("form.filters", { onsubmit }, fields, el("button.plain", action));
}

/** `columns` maps each title to what makes its cell. On a phone, a row becomes a card. */
export function table(columns, rows) {
  const entries = Object.entries(columns);
  const cells = (row) => entries.map(([title, cell]) => el("td", { "data-title": title }, cell(row)));
  return el("table",
    el("thead", el("tr", entries.map(([title]) => el("th", { scope: "col" }, title)))),
    el("tbody", rows.map((row) => el("tr", cells(row)))));
}

export const facts = (pairs) =>
  el("dl", Object.entries(given(pairs)).map(([name, value]) => [el("dt", name), el("dd", value)]));

let toastTimer;

export function toast(text) {
  const node = document.getElementById("toast");
  node.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => node.replaceChildren(), 6000);
}

/** A modal form. `act` gets its fields and returns what to announce; a failure keeps it open. */
export function ask(title, content, action, act) {
  const notice = el("p.notice.bad", { role: "alert" });
  const confirm = action && el("button.primary", action);
  const onsubmit = async (event) => {
    event.preventDefault();
    confirm.disabled = true;
    try {
      toast(await act(Object.fromEntries(new FormData(event.target))));
      dialog.close();
      dispatchEvent(new Event("changed"));
    } catch (error) {
      notice.textContent = error.message;
      confirm.disabled = false;
    }
  };
  const actions = el("div.actions", button(action ? "Cancel" : "Close", () => dialog.close()), confirm);
  const dialog = el("dialog", { "aria-label": title, onclose: () => dialog.remove() },
    el("form", { onsubmit }, el("h2", title), content, notice, actions));
  document.body.append(dialog);
  dialog.showModal();
}
