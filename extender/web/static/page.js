// Waits for a long answer, follows the cluster, and says when the view is stale. The server draws everything.
const POLL_MS = 1000;
const AGING_MS = 60_000; // How long a pod has waited changes even in a quiet cluster.
const view = document.getElementById("view");
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const shown = () => view.firstElementChild.dataset;
let lastHtml = view.firstElementChild.innerHTML;

async function fetchAnswer(url) {
  const reply = await fetch(url);
  // The server forgets old questions, and all of them when it restarts.
  if (reply.status === 404 && url !== location.href) return fetchAnswer(location.href);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  return (page.getElementById("view") ?? page.body).firstElementChild;
}

// The reader keeps their place: the focus, what is unfolded, and how far each table is scrolled.
function show(answer) {
  if (answer.innerHTML === lastHtml) return Object.assign(shown(), answer.dataset);
  lastHtml = answer.innerHTML;
  const nameOf = (each) => each.id || each.getAttribute("href") || each.ariaLabel || each.closest("[id]").id;
  const stateful = () => [...view.querySelectorAll("a[href], button, summary, details, .scroll")];
  const states = new Map();
  for (const each of stateful()) {
    const state = { open: each.open, left: each.matches(".scroll") ? each.scrollLeft : 0 };
    const key = each.tagName + nameOf(each);
    states.set(key, { ...state, focused: each === document.activeElement || states.get(key)?.focused });
  }
  view.replaceChildren(answer);
  for (const each of stateful()) {
    const state = states.get(each.tagName + nameOf(each));
    if (state?.open !== undefined) each.open = state.open;
    if (state?.left) each.scrollLeft = state.left;
    if (state?.focused) each.focus({ preventScroll: true });
  }
}

function showStale(text) {
  const banner = document.getElementById("stale");
  const state = document.getElementById("state");
  banner.hidden = !text;
  if (banner.textContent !== (text ?? "")) banner.textContent = text ?? "";
  state.textContent = text ? "Stale" : state.dataset.state;
  state.classList.toggle("warn", Boolean(text));
}

let askedAt = performance.now();
let next = null; // The answer at this address is on its way, and the last one stays until it comes.

async function turn() {
  const status = await (await fetch("/status")).json();
  showStale(status.stale);
  if ("running" in shown()) {
    const answer = await fetchAnswer(`/questions/${shown().question}`);
    const progress = answer.querySelector("#progress");
    if (progress && answer.dataset.question === shown().question) {
      document.getElementById("progress").textContent = progress.textContent;
    } else show(answer);
    return 0;
  }
  const hasChanged = status.revision !== shown().revision;
  document.getElementById("changed")?.toggleAttribute("hidden", !hasChanged);
  const isDue = hasChanged || (status.live && performance.now() - askedAt > AGING_MS);
  if (!next && !(isDue && "follows" in shown() && !document.hidden)) return POLL_MS;
  if (!next && !getSelection().isCollapsed && view.contains(getSelection().anchorNode)) return POLL_MS;
  if (!next) askedAt = performance.now();
  const answer = await fetchAnswer(next ?? location.href);
  next = "running" in answer.dataset ? `/questions/${answer.dataset.question}` : null;
  if (next) return 0;
  // A question that was cancelled elsewhere leaves the view as it is, to be asked again.
  if ("follows" in answer.dataset) show(answer);
  // A busy cluster must not keep a core busy.
  return Math.max(POLL_MS, Math.min(2 * (performance.now() - askedAt), 10 * POLL_MS));
}

async function follow() {
  for (;;) {
    try {
      await pause(await turn());
    } catch {
      showStale("berth web is not answering, so this view may be out of date.");
      await pause(POLL_MS);
    }
  }
}

document.addEventListener("click", async ({ target }) => {
  if (target.id === "cancel") await fetch(`/questions/${shown().question}`, { method: "DELETE" });
  if (target.id === "copy") {
    getSelection().selectAllChildren(target.previousElementSibling);
    // Browsers offer the clipboard only on loopback or over TLS. Elsewhere the text is left selected.
    if (!navigator.clipboard) return;
    await navigator.clipboard.writeText(target.previousElementSibling.textContent);
    getSelection().removeAllRanges();
    target.textContent = "Copied";
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input, textarea")) {
    event.preventDefault();
    document.getElementById("q").select();
  }
});

follow();
