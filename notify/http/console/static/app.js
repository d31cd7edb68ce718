// Signing in, the frame around every page, and which page an address names.

import { bearer, chooseTenant, hasCredential, identify, keepCredential, may, signOut } from "./api.js";
import { captures } from "./captures.js";
import { deadLetters } from "./dead_letters.js";
import { el, put } from "./dom.js";
import { killSwitch } from "./kill_switch.js";
import { lists } from "./lists.js";
import { notification } from "./notification.js";
import { overview } from "./overview.js";
import { rejections } from "./rejections.js";
import { search } from "./search.js";
import { suppressions } from "./suppressions.js";
import { button, field, heading, link, select } from "./widgets.js";

const PAGES = [
  { path: "overview", title: "Overview", show: overview },
  { path: "search", title: "Search", show: search },
  { path: "notification", title: "Notification", show: notification, under: "search" },
  { path: "dead-letters", title: "Dead letters", show: deadLetters },
  { path: "rejections", title: "Rejections", show: rejections },
  { path: "suppressions", title: "Suppressions", show: suppressions },
  { path: "lists", title: "Lists", show: lists },
  { path: "kill-switch", title: "Kill switch", show: killSwitch },
  { path: "sandbox", title: "Sandbox", show: captures, right: "manage" },
];
const app = document.getElementById("app");
const brand = () => el("div.brand", el("img", { src: "console/icon.svg", alt: "" }), "Notify");
const missing = () => heading("No such page", "It does not exist, or is not for this credential. Choose one from the menu.");

function showSignIn(error) {
  bearer.tenant = null;
  closeDialogs();
  // A header can hold only visible ASCII.
  const input = el("input", { type: "password", required: true, autocomplete: "off", pattern: "\\s*[!-~][ -~]*" });
  const onsubmit = (event) => {
    event.preventDefault();
    keepCredential(input.value.trim());
    start();
  };
  document.title = "Sign in · Notify";
  put(app, el("main.sign-in", el("form.card", { onsubmit },
    brand(),
    el("h1", "Sign in"),
    field("API key or token", input),
    el("p.notice.bad", { role: "alert" }, error),
    el("button.primary", "Sign in"),
    el("p.hint", "Use one of a tenant’s ", el("code", "api_keys"), ", or a JWT from ", el("code", "notify token"),
      ". It is kept in this tab only."))));
  input.focus();
}

function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

function tenantPicker() {
  if (bearer.tenants.length === 1) return el("div.field", el("span", "Tenant"), el("strong", bearer.tenant));
  const picker = select("tenant", bearer.tenants, bearer.tenant);
  picker.addEventListener("change", () => {
    chooseTenant(picker.value);
    history.replaceState(null, "", location.hash.split("?")[0].replace("notification", "search") || "#/overview");
    showPage();
    app.querySelector("[name=tenant]").focus();
  });
  return field("Tenant", picker);
}

function showPage() {
  closeDialogs();
  const [path, ...query] = location.hash.slice("#/".length).split("?");
  const allowed = PAGES.filter(({ right }) => may(right ?? "view"));
  const page = allowed.find((page) => page.path === (path || "overview"));
  const links = allowed.filter(({ under }) => !under).map(({ title, path }) => {
    const node = link(title, path);
    if (path === (page?.under ?? page?.path)) node.setAttribute("aria-current", "page");
    return node;
  });
  document.title = `${page?.title ?? "No such page"} · Notify`;
  put(app, el("div.shell",
    el("aside",
      brand(),
      el("div.tenant", tenantPicker()),
      el("nav", { "aria-label": "Pages" }, links),
      el("div.account", el("span.hint", bearer.actor), button("Sign out", () => signOut()))),
    el("main", (page?.show ?? missing)(Object.fromEntries(new URLSearchParams(query.join("?")))))));
  app.querySelector("h1").focus({ preventScroll: true });
  scrollTo(0, 0);
}

async function start() {
  if (location.hash.startsWith("#token=")) {
    keepCredential(location.hash.slice("#token=".length));
    history.replaceState(null, "", "#/overview");
  }
  if (!hasCredential()) return showSignIn();
  try {
    await identify();
  } catch (error) {
    return [401, 403].includes(error.status) ? signOut(error.message) : showSignIn(error.message);
  }
  return bearer.tenant ? showPage() : signOut("The configuration has no tenants. Add one, and sign in again.");
}

addEventListener("signedout", ({ detail }) => showSignIn(detail));
addEventListener("hashchange", () => (bearer.tenant && !location.hash.startsWith("#token=") ? showPage() : start()));
start();
