// Redriving: a count first, and then only what was counted.

import { may, post } from "./api.js";
import { counted, el, number, put } from "./dom.js";
import { ask, button, table, toast } from "./widgets.js";

const REFUSALS = {
  not_found: "not found",
  not_failed: "delivered, or already under way",
  in_a_digest: "in a digest, so redrive the digest",
  content_gone: "the content has been deleted",
  expired: "expired",
  may_have_arrived: "may have arrived already",
  stale: "redriven by someone else since the count",
};
const refusals = (refused) =>
  Object.entries(refused).map(([reason, count]) => `${number(count)} left out: ${REFUSALS[reason] ?? reason}.`);

export function redriveButton(text, wanted) {
  return may("operate") && button(text, () => offer(wanted), "primary");
}

async function offer(wanted) {
  toast("Counting…");
  const plan = await post("redrive", wanted).catch((error) => toast(error.message));
  if (!plan) return;
  put(document.getElementById("toast"));
  const counts = { ...wanted, until: plan.until };
  const includeDoubts = ({ target }) => {
    target.closest("dialog").close();
    offer({ ...counts, may_have_arrived: true });
  };
  const content = [
    el("p", plan.eligible
      ? "Each is sent again as a new run. Suppressions and pauses still apply."
      : "No failure that matches can be sent again."),
    plan.eligible > 0 && table({
      Error: (row) => el("code", row.error ?? row.status),
      Provider: (row) => row.provider,
      Count: (row) => number(row.count),
    }, plan.causes),
    refusals(plan.refused).map((text) => el("p.hint", text)),
    wanted.may_have_arrived && el("p.notice.warn", "Some of these may have arrived already, and would arrive twice."),
    plan.refused.may_have_arrived && el("p", button("Count those that may have arrived too", includeDoubts)),
  ];
  if (!plan.eligible) return ask("Nothing to redrive", content);
  ask(`Redrive ${counted(plan.eligible, "notification")}?`, content, "Redrive", async () => {
    const { redriven, refused } = await post("redrive", { ...counts, runs: plan.runs, confirm: true });
    return [`Redrove ${counted(redriven, "notification")}.`, ...refusals(refused)].join(" ");
  });
}
