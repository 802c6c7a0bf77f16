// Keeps the parts marked data-live as the server would render them now. Pages work without it.
"use strict";

const PAUSE = 2000;
const liveParts = () => [...document.querySelectorAll("[data-live]")];

function isInUse(part) {
  const selection = getSelection();
  return !selection.isCollapsed && part.contains(selection.anchorNode);
}

function replace(part, fresh) {
  const log = part.querySelector(".log");
  const readAt = log && log.scrollHeight - log.scrollTop - log.clientHeight > 4 ? log.scrollTop : null;
  const controls = (of) => [...of.querySelectorAll("a, button, .log")];
  const focused = controls(part).indexOf(document.activeElement);
  part.replaceWith(fresh);
  controls(fresh)[focused]?.focus({ preventScroll: true });
  const freshLog = fresh.querySelector(".log");
  freshLog?.scrollTo(0, readAt ?? freshLog.scrollHeight);
}

async function refresh() {
  const answer = await fetch(location.href, { signal: AbortSignal.timeout(30000) });
  if (answer.redirected) return location.reload();
  if (!answer.ok) throw new Error(answer.statusText);
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  for (const part of liveParts()) {
    const fresh = page.getElementById(part.id);
    if (!part.isEqualNode(fresh) && !isInUse(part)) replace(part, fresh);
  }
}

async function follow() {
  while (liveParts().length) {
    await new Promise((resume) => setTimeout(resume, PAUSE));
    if (document.hidden) continue;
    document.getElementById("stale").hidden = await refresh().then(() => true, () => false);
  }
}

addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});
for (const log of document.querySelectorAll(".log")) log.scrollTo(0, log.scrollHeight);
follow();
