// Keeps a page up to date. The server renders everything: it says when something has changed, and the page is then
// fetched again and merged into the one on the screen, which keeps the focus and the scroll position.

/** The server sends an event every 5 s, so a longer silence is a connection that has died. */
const SILENCE_MS = 15_000;
const RETRY_MS = 1000;

/** @type {AbortController | undefined} */
let request;
/** The last version of the data that the server has announced. */
let announced = Number(document.body.dataset.version);
/** @type {EventSource | undefined} */
let events;
let watchdog = 0;

/**
 * Makes `old` look like `fresh`, and touches only what differs.
 * @param {ChildNode} old
 * @param {ChildNode} fresh
 */
function merge(old, fresh) {
  if (old.isEqualNode(fresh) || old instanceof HTMLFormElement) return;
  if (!(old instanceof Element && fresh instanceof Element)) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);

  const unused = [...old.childNodes];
  for (const child of [...fresh.childNodes]) {
    const position = unused.findIndex((other) => other.nodeName === child.nodeName && identity(other) === identity(child));
    // A match further on is worth dropping what comes before it only if it is known to be the same thing.
    if (position === 0 || (position > 0 && identity(child))) {
      unused.splice(0, position).forEach((skipped) => skipped.remove());
      merge(/** @type {ChildNode} */ (unused.shift()), child);
    } else {
      old.insertBefore(child, unused[0] ?? null);
    }
  }
  unused.forEach((rest) => rest.remove());
}

/** @param {ChildNode} node */
function identity(node) {
  return node instanceof Element ? node.id : "";
}

/** @param {Document} page */
function show(page) {
  const focused = document.activeElement?.getAttribute("href");
  for (const id of ["source", "doubts", "main"]) {
    const [old, fresh] = [document.getElementById(id), page.getElementById(id)];
    if (old && fresh && !old.hasAttribute("data-still")) merge(old, fresh);
  }
  document.title = page.title;
  document.body.dataset.version = page.body.dataset.version;
  // A list that has changed its order must not leave the focus on another object's link.
  if (focused && document.activeElement?.getAttribute("href") !== focused) {
    [...document.links].find((link) => link.getAttribute("href") === focused)?.focus({ preventScroll: true });
  }
}

/** Fetches the page again, in place of any request under way, and goes on while it is behind. */
async function refresh() {
  request?.abort();
  const own = (request = new AbortController());
  const started = performance.now();
  let pause = RETRY_MS;
  try {
    const page = new DOMParser().parseFromString(await (await fetch(location.href, own)).text(), "text/html");
    if (own.signal.aborted) return;
    if (page.body.dataset.version) {
      show(page);
      document.dispatchEvent(new Event("refreshed"));
      // A page that is slow to draw must leave time to read it.
      pause = performance.now() - started;
    }
  } catch {
    if (own.signal.aborted) return;
    announced = Infinity;
  }
  await new Promise((resolve) => setTimeout(resolve, pause));
  if (request !== own) return;
  request = undefined;
  catchUp();
}

function catchUp() {
  if (!request && announced > Number(document.body.dataset.version)) refresh();
}

/** @param {boolean} isLost */
function setLost(isLost) {
  document.body.classList.toggle("lost", isLost);
  document.querySelector("#lost > div")?.toggleAttribute("hidden", !isLost);
}

/** A browser allows few connections to one host, so a tab that is hidden gives its own up. */
function listen() {
  events?.close();
  clearTimeout(watchdog);
  if (document.hidden) return;
  /** @param {number} delay */
  const expectWithin = (delay) => {
    clearTimeout(watchdog);
    watchdog = setTimeout(() => {
      setLost(true);
      listen();
    }, delay);
  };
  events = new EventSource("events");
  events.onmessage = ({ data }) => {
    setLost(false);
    expectWithin(SILENCE_MS);
    announced = Number(data);
    catchUp();
  };
  events.onerror = () => expectWithin(RETRY_MS);
  expectWithin(SILENCE_MS);
}

/** @param {Event} event */
function filter(event) {
  const form = event.target instanceof Element && event.target.closest("#filters");
  if (!(form instanceof HTMLFormElement)) return;
  event.preventDefault();
  const given = [...new FormData(form)].map(([name, value]) => [name, String(value)]).filter(([, value]) => value);
  history.replaceState(null, "", `?${new URLSearchParams(given)}`);
  refresh();
}

/** @param {Event} event */
async function copy({ target }) {
  const code = target instanceof HTMLElement && target.matches("[data-copy]") && target.previousElementSibling;
  if (!code) return;
  let outcome = "Copied";
  try {
    await navigator.clipboard.writeText(code.textContent ?? "");
  } catch {
    getSelection()?.selectAllChildren(code);
    outcome = "Selected";
  }
  const places = [target, /** @type {HTMLElement} */ (document.getElementById("announcement"))];
  places.forEach((place) => (place.textContent = outcome));
  setTimeout(() => places.forEach((place) => (place.textContent = place === target ? "Copy" : "")), 1500);
}

document.body.classList.add("scripted");
document.addEventListener("input", filter);
document.addEventListener("submit", filter);
document.addEventListener("click", copy);
document.addEventListener("visibilitychange", listen);
listen();
