import { bearer, get, may, post } from "./api.js";
import { el, moment } from "./dom.js";
import { live } from "./live.js";
import { ask, button, card, channelField, empty, field, heading, select, table, toast } from "./widgets.js";

export function killSwitch() {
  const rows = (items) => table({
    Tenant: (row) => el("strong", row.tenant ?? "Every tenant"),
    Channel: (row) => row.channel ?? "all",
    Provider: (row) => row.provider ?? "all",
    Reason: (row) => row.reason,
    Since: (row) => moment(row.paused_at),
    ...(may("operate") && { Action: (row) => (row.tenant || may("administer")) && button("Resume…", () => resume(row)) }),
  }, items);
  const none = () => empty("Nothing is paused",
    may("operate") ? "A pause takes hold on every worker within two seconds." : "Pausing needs an operator’s token.");
  return [
    heading("Kill switch", "A pause holds messages. It loses none, and spends no attempts.",
      may("operate") && button("Pause sending…", pause, "danger")),
    card(null, live(() => get("pauses"), ({ items }) => (items.length ? rows(items) : none()))),
  ];
}

async function pause() {
  // The switch must work while the database that lists providers is down.
  const providers = await get("console/providers", { range: "5m" }).then(({ items }) => items, (error) => {
    toast(`Providers cannot be listed: ${error.message}`);
    return [];
  });
  const fields = [
    may("administer") && field("For", select("scope", [["", `Only ${bearer.tenant}`], ["admin/", "Every tenant"]])),
    channelField(),
    field("Provider", select("provider", [["", "All"], ...providers.map(({ name }) => name)])),
    field("Reason", el("input", { name: "reason", maxlength: 1024, autocomplete: "off" })),
  ];
  ask("Pause sending", fields, "Pause", async ({ scope = "", ...wanted }) =>
    ((await post(`${scope}pause`, wanted)).changed ? "Paused." : "It was paused already."));
}

function resume({ tenant, channel, provider }) {
  ask("Resume sending?", el("p", "What this pause holds will be sent, unless it has expired."), "Resume", async () => {
    await post(tenant ? "resume" : "admin/resume", { channel, provider });
    return "Resumed.";
  });
}
