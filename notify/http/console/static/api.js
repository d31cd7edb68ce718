// The API, and the credential. It travels as a header and never as a cookie, so no other site
// can make a browser use it.

export const bearer = { actor: null, rights: [], tenants: [], tenant: null };
export const may = (right) => bearer.rights.includes(right);
export const hasCredential = () => sessionStorage.getItem("credential") !== null;
export const keepCredential = (credential) => sessionStorage.setItem("credential", credential);

export async function identify() {
  bearer.tenant = null;
  Object.assign(bearer, await get("console/me"));
  const chosen = sessionStorage.getItem("tenant");
  bearer.tenant = bearer.tenants.includes(chosen) ? chosen : bearer.tenants[0];
}

export function chooseTenant(tenant) {
  bearer.tenant = tenant;
  sessionStorage.setItem("tenant", tenant);
}

export function signOut(reason) {
  sessionStorage.clear();
  dispatchEvent(new CustomEvent("signedout", { detail: reason }));
}

export const given = (values) =>
  Object.fromEntries(Object.entries(values).filter(([, value]) => (value ?? "") !== ""));

export const get = (path, query) => call("GET", path, query);
export const post = (path, body) => call("POST", path, {}, body);
export const remove = (path, body) => call("DELETE", path, {}, body);

async function call(method, path, query = {}, body = undefined) {
  const tenant = path.startsWith("admin/") ? null : bearer.tenant;
  const response = await fetch(`v2/${path}?${new URLSearchParams(given({ ...query, tenant }))}`, {
    method,
    cache: "no-store",
    headers: {
      Authorization: `Bearer ${sessionStorage.getItem("credential")}`,
      "Content-Type": "application/json",
    },
    body: body && JSON.stringify(given(body)),
  }).catch(() => {
    throw new Error("Notify did not answer. Check that it is running, and that you are online.");
  });
  if (response.ok) return response.json();
  const problem = await response.json().catch(() => ({}));
  const detail = problem.detail ?? `The server answered ${response.status}. Try again in a moment.`;
  if (response.status === 401 && bearer.tenant) signOut(`${detail} Sign in again.`);
  throw Object.assign(new Error(detail), { status: response.status });
}
