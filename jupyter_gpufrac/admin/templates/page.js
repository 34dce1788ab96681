// Keeps the page fresh, and sends what its buttons and forms ask for.
const REFRESH_EVERY = 2000, PATIENCE = 15000, DOUBLE_TAP = 500;
const headers = { "X-XSRFToken": document.body.dataset.xsrf };
const main = document.querySelector("main");
const dialogs = document.getElementById("dialogs");
const said = document.querySelector("#said > div");
let isLoggedOut = false, refreshesBegun = 0, newestShown = 0, lastPress = {};

// The parts of a message between backticks are shown as code. All of it stays text.
function writeMessage(element, message) {
  const asCode = (textContent) => Object.assign(document.createElement("code"), { textContent });
  element.replaceChildren(...message.split(/`([^`]+)`/).map((part, i) => (i % 2 ? asCode(part) : part)));
}

function say(message, kind) {
  if (isLoggedOut) return;
  said.classList.remove("alert-info", "alert-success", "alert-danger");
  said.classList.add(`alert-${kind}`);
  said.hidden = false;
  writeMessage(said.firstElementChild, message);
}

// Elements are changed in place, so that the focus, a selection and a click under way survive.
// An element with an id never turns into another, so a button keeps its owner.
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE || old.nodeName !== fresh.nodeName || old.id !== fresh.id) {
    return old.replaceWith(fresh);
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "aria-disabled") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const before = [...old.childNodes], after = [...fresh.childNodes];
  after.forEach((child, i) => (before[i] ? update(before[i], child) : old.append(child)));
  before.slice(after.length).forEach((child) => child.remove());
}

function showLoggedOut() {
  isLoggedOut = true;
  main.replaceChildren(document.getElementById("logged-out").content.cloneNode(true));
  for (const id of ["dialogs", "said", "user", "logout"]) document.getElementById(id).remove();
}

async function refresh() {
  const { session } = document.body.dataset, number = ++refreshesBegun;
  let response, text;
  try {
    response = await fetch(session || location.href, { headers, signal: AbortSignal.timeout(PATIENCE) });
    text = await response.text();
  } catch {
    response = null;
  }
  if (isLoggedOut || number < newestShown) return;
  newestShown = number;
  const isAnswered = response?.ok && !response.redirected;
  document.getElementById("offline").hidden = Boolean(isAnswered) || response?.status === 403;
  if (response?.status === 403) return showLoggedOut();
  if (!isAnswered || session) return;
  const page = new DOMParser().parseFromString(text, "text/html"), focused = document.activeElement.id;
  update(main, page.querySelector("main"));
  // A page that was opened while the broker was down has no forms yet.
  if (!dialogs.children.length) dialogs.append(...page.querySelectorAll("dialog"));
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

async function keepFresh() {
  await (document.hidden || refresh());
  if (!isLoggedOut) setTimeout(keepFresh, REFRESH_EVERY);
}

// The button ignores further presses until the page shows the outcome.
async function send(button, route, body) {
  button.ariaDisabled = "true";
  const response = await fetch(route, { method: "POST", headers, body }).catch(() => null);
  const answer = await response?.json().catch(() => null);
  await refresh();
  button.ariaDisabled = null;
  if (answer?.message) return { ok: response.ok, message: answer.message };
  return { ok: false, message: "The hub gave no answer. Check whether the change was made, and then try again." };
}

function openForm(button) {
  const dialog = document.getElementById(button.dataset.dialog), form = dialog.querySelector("form");
  form.reset();
  Object.assign(form.dataset, { route: button.dataset.route, opener: button.id });
  form.querySelector("h2").textContent = button.ariaLabel ?? button.textContent;
  form.querySelector("[role=alert]").hidden = true;
  for (const [name, value] of Object.entries(JSON.parse(button.dataset.present ?? "{}"))) {
    form.elements[name].placeholder = `now ${value}`;
  }
  dialog.showModal();
}

document.addEventListener("click", async (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  // The second half of a double click would land on the button that undoes the first.
  if (button.ariaDisabled || (event.detail > 1 && !button.closest("nav"))) return event.preventDefault();
  if (said.contains(button)) said.hidden = true;
  if ("close" in button.dataset) button.closest("dialog").close();
  const { route, ask, dialog } = button.dataset;
  if (dialog) return openForm(button);
  // Not every phone counts taps in `detail`. For the keyboard, `detail` is 0.
  const isSecondTap = event.detail && lastPress.id === button.id && event.timeStamp - lastPress.at < DOUBLE_TAP;
  lastPress = { id: button.id, at: event.timeStamp };
  if (!route || isSecondTap || (ask && !confirm(ask))) return;
  say(`${button.ariaLabel}: please wait.`, "info");
  const { ok, message } = await send(button, route);
  say(message, ok ? "success" : "danger");
});

dialogs.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = event.target, dialog = form.closest("dialog"), refusal = form.querySelector("[role=alert]");
  const { ok, message } = await send(event.submitter, form.dataset.route, new URLSearchParams(new FormData(form)));
  if (ok || !dialog.open) {
    dialog.close();
    document.getElementById(form.dataset.opener)?.focus();
    return say(message, ok ? "success" : "danger");
  }
  refusal.hidden = false;
  writeMessage(refusal, message);
  refusal.scrollIntoView({ block: "nearest" });
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.repeat) event.preventDefault();
  if (event.key === "Escape") said.hidden = true;
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
setTimeout(keepFresh, REFRESH_EVERY);
