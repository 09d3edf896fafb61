// Calls to the server, with its token where it wants one.

const linked = location.hash.match(/^#token=([!-~]+)$/);
if (linked) {
  sessionStorage.token = linked[1];
  history.replaceState(null, "", location.pathname);
}

export class Failure extends Error {
  constructor(message, mayPass) {
    super(message);
    this.mayPass = mayPass; // whether trying again can help
  }
}

export async function call(path, body) {
  const headers = sessionStorage.token ? { Authorization: `Bearer ${sessionStorage.token}` } : {};
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body }).catch(() => {
    throw new Failure("The server does not answer. Start detr serve again.", true);
  });
  if (response.status === 401) {
    await askForToken();
    return call(path, body);
  }
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new Failure(detail ?? `The server failed with status ${response.status}.`, response.status >= 500);
}

async function askForToken() {
  const dialog = document.getElementById("login"), field = document.getElementById("token");
  if (sessionStorage.token) dialog.querySelector("h2").textContent = "That is not this server's token";
  field.value = "";
  dialog.showModal();
  await new Promise((closed) => dialog.addEventListener("close", closed, { once: true }));
  const token = field.validity.valid && field.value.trim();
  if (!token) throw new Failure("This server needs its token.", true);
  sessionStorage.token = token;
}
