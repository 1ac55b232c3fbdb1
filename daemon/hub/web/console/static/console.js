// Loads a page with the page key (see door.py), sends forms in place, and keeps the list of approvals live.

const one = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const parse = (html) => new DOMParser().parseFromString(html, "text/html");
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

const ARMING_MS = 600;
const UNREACHABLE = "The hub did not answer. Reload the page to see whether this took effect.";

function ask(url, options = {}) {
  const key = one("[name=page_key]")?.value ?? localStorage.getItem("page_key") ?? "";
  return fetch(url, { ...options, headers: { "Gatepost-Page-Key": key, ...options.headers } });
}

async function show(response) {
  const text = await response.text();
  if (!response.headers.get("Content-Type")?.startsWith("text/html")) return document.body.replaceChildren(text);
  const next = parse(text);
  document.title = next.title;
  document.body.replaceWith(next.body);
  if (response.redirected) history.replaceState(null, "", response.url);
  start();
}

function start() {
  prepare(document);
  showSignIn();
  one("[autofocus]")?.focus();
  if (one("[data-live]")) follow(one("[data-live]"));
}

function prepare(root) {
  for (const time of all("time", root)) {
    time.title = new Date(time.dateTime).toLocaleString();
    if (time.matches("[data-exact]")) time.textContent = time.title;
  }
  // Counted from the hub's figure, since this device's clock may be wrong.
  for (const clock of all("[data-left]", root)) clock.dataset.until = Date.now() + clock.dataset.left * 1000;
  // A press that was meant for whatever was here a moment ago must not approve anything.
  for (const fieldset of all(".decision fieldset", root)) {
    fieldset.disabled = true;
    setTimeout(() => (fieldset.disabled = Boolean(fieldset.closest(".over"))), ARMING_MS);
  }
  tick();
}

function tick() {
  for (const clock of all("[data-until]")) {
    const left = Math.max(0, Math.round((clock.dataset.until - Date.now()) / 1000));
    if (left < 3600) clock.textContent = `${Math.floor(left / 60)}:${String(left % 60).padStart(2, "0")} left`;
    clock.classList.toggle("bad", left < 60);
  }
}

// Signing in

function showSignIn() {
  const form = one("[data-sign-in]");
  if (!form) return;
  form.hidden = !location.hash;
  one("[data-no-link]").hidden = !form.hidden;
  one("button", form).focus();
}

async function signedIn(response) {
  localStorage.setItem("page_key", (await response.json()).page_key);
  location.replace("/");
}

// Forms

function complain(form, text) {
  const notice = Object.assign(document.createElement("p"), { className: "notice bad", role: "alert" });
  text.split("`").forEach((part, index) => {
    notice.append(index % 2 ? Object.assign(document.createElement("code"), { textContent: part }) : part);
  });
  form.append(notice);
}

async function submit(event) {
  const form = event.target;
  if (!form.matches("[data-inline], [data-sign-in]")) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  const body = new URLSearchParams(new FormData(form, event.submitter));
  if (form.matches("[data-sign-in]")) body.set("link", location.hash.slice(1));
  one("[role=alert]", form)?.remove();
  form.ariaBusy = "true";
  try {
    const options = { method: "POST", body, headers: { Accept: "application/json" } };
    const response = await ask(form.getAttribute("action"), options);
    if (!response.ok) {
      const problem = await response.json();
      complain(form, `${problem.message} ${problem.remedy}`);
    } else if (form.matches("[data-sign-in]")) await signedIn(response);
    else if (form.matches(".decision")) close(form.closest("[data-call]"), (await response.json()).outcome).focus();
    else {
      await show(response);
      document.getElementById(event.submitter?.id)?.focus();
    }
  } catch {
    complain(form, UNREACHABLE);
  }
  form.ariaBusy = null;
}

// Live approvals. A card never moves: a new one goes last, and one that is over keeps its place and its size.

function close(card, outcome) {
  card.classList.add("over");
  one("fieldset", card).disabled = true;
  one("output", card).textContent = outcome;
  return one("output", card);
}

function merge(live, fresh) {
  if (live.dataset.live === fresh.dataset.live) return;
  const cards = (root) => new Map(all("[data-call]", root).map((card) => [card.dataset.call, card]));
  const [shown, waiting] = [cards(live), cards(fresh)];
  for (const [id, card] of shown) {
    if (!waiting.has(id) && !card.matches(".over")) close(card, "No longer waiting.");
    if (waiting.has(id)) one("[data-offline]", card).className = one("[data-offline]", waiting.get(id)).className;
  }
  for (const [id, card] of waiting) if (!shown.has(id)) prepare(one("[data-cards]", live).appendChild(card));
  for (const part of all("[data-part]", fresh)) {
    prepare(part);
    one(`[data-part=${part.dataset.part}]`, live).replaceWith(part);
  }
  live.dataset.live = fresh.dataset.live;
}

async function follow(live) {
  while (live.isConnected) {
    // A browser opens few connections to one host, so tabs in the background must not hold them all.
    const seen = document.hidden ? "" : live.dataset.live;
    let reached = false;
    try {
      const response = await ask(`/?seen=${seen}`);
      if (response.status === 401) return await show(response);
      const next = parse(await response.text());
      merge(live, one("[data-live]", next));
      document.title = next.title;
      reached = true;
    } catch {
      await pause(2000);
    }
    one("[data-link]").dataset.link = reached ? "up" : "down";
    if (document.hidden) await Promise.race([pause(15_000), shownAgain()]);
  }
}

const shownAgain = () => new Promise((resolve) => addEventListener("visibilitychange", resolve, { once: true }));

addEventListener("submit", submit);
addEventListener("hashchange", showSignIn);
addEventListener("visibilitychange", () => !document.hidden && one("[data-signed-out]") && location.reload());
addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-copy]")) return;
  await navigator.clipboard.writeText(target.previousElementSibling.textContent);
  target.textContent = "Copied";
  setTimeout(() => (target.textContent = "Copy"), 1500);
});
setInterval(tick, 1000);

if (one("[data-shell]")) {
  await show(await ask(location.href));
  document.getElementById(location.hash.slice(1))?.scrollIntoView();
} else start();
