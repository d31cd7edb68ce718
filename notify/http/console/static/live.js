// A region that loads its data, says when it cannot, and keeps itself fresh while it is shown.

import { get } from "./api.js";
import { el, put } from "./dom.js";
import { button } from "./widgets.js";

const CONTROLS = "a, button, [tabindex]";
// After a change, the database is a moment behind the answer, so the next look comes sooner.
const AFTER_A_CHANGE = 500;
// A slow query is asked for less often, so that the console does not overload the database.
const REST_FACTOR = 10;

addEventListener("changed", () => {
  for (const region of document.querySelectorAll(".live")) region.refreshIn(AFTER_A_CHANGE);
});

export function live(load, render, seconds = 3) {
  const notice = el("p.notice.bad", { role: "alert" });
  const content = el("div", el("p.loading", "Loading…"));
  const region = el("div.live", notice, content);
  let timer, shown, latest = 0;

  async function refresh() {
    const sequence = ++latest, started = performance.now();
    try {
      const data = await load();
      if (sequence !== latest) return;
      put(notice);
      const text = JSON.stringify(data);
      if (text !== shown) keepingFocus(content, () => put(content, render(data)));
      shown = text;
    } catch (error) {
      if (sequence !== latest) return;
      put(notice, error.message, shown && " What is shown may be out of date.", button("Try again", refresh));
      if (!shown) put(content);
      if (error.status < 500 && ![404, 429].includes(error.status)) return;
    }
    region.refreshIn(Math.max(seconds * 1000, REST_FACTOR * (performance.now() - started)));
  }

  region.refreshIn = (delay) => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      if (!region.isConnected) return;
      const selecting = !getSelection().isCollapsed && region.contains(getSelection().anchorNode);
      if (document.hidden || selecting) region.refreshIn(1000);
      else refresh();
    }, delay);
  };
  refresh();
  return region;
}

function keepingFocus(node, change) {
  const focused = document.activeElement;
  const place = [...node.querySelectorAll(CONTROLS)].indexOf(focused);
  change();
  if (place < 0) return;
  const controls = [...node.querySelectorAll(CONTROLS)];
  const same = focused.href && controls.find((control) => control.href === focused.href);
  (same || controls[place])?.focus({ preventScroll: true });
}

/** One page at a time of a route that answers with `items` and `next`. */
export function paged(path, query, render, enrich = (item) => item) {
  const cursors = [];
  const load = async () => {
    const page = await get(path, { limit: 25, ...query, cursor: cursors.at(-1) });
    return { next: page.next, items: await Promise.all(page.items.map(enrich)), cursors: [...cursors] };
  };
  const goTo = (to) => () => {
    cursors.splice(0, Infinity, ...to);
    region.refreshIn(0);
  };
  const region = live(load, (page) => [
    render(page.items),
    el("div.actions.pager",
      page.cursors.length > 0 && button("Previous", goTo(page.cursors.slice(0, -1))),
      page.next && button("Next", goTo([...page.cursors, page.next]))),
  ]);
  return region;
}
