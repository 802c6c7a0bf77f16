// Adds to a running job's activity and log as they grow. What is already there never moves.
// live.js keeps the rest of the page fresh, and says when it cannot. Pages work without either.
"use strict";

(() => {
  const PAUSE = 1000;
  const MOST_HELD = 2_000_000; // Characters. Beyond that, the oldest go once the reader has left them.
  const begun = new WeakSet();

  const isAtEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < 8;
  const toEnd = (box) => box.scrollTo(0, box.scrollHeight);
  const isSelected = (part) => !getSelection().isCollapsed && getSelection().containsNode(part, true);
  const scrollerOf = (stream) => (stream.matches("pre") ? stream : document.scrollingElement);

  // Changes an entry in place, so that it stays open or shut, scrolled and focused.
  function renew(entry, fresh) {
    const fold = entry.querySelector("details");
    if (!fold || entry.classList[0] !== fresh.classList[0]) {
      if (!entry.isEqualNode(fresh)) entry.replaceWith(fresh);
      return;
    }
    const parts = [...fresh.querySelector("details").children];
    if (fresh.matches(".is-refused") && !entry.matches(".is-refused")) fold.open = true;
    entry.className = fresh.className;
    while (fold.children.length > parts.length) fold.lastElementChild.remove();
    parts.forEach((part, place) => {
      const old = fold.children[place];
      if (!old) return fold.append(part);
      if (old.tagName !== part.tagName) return old.replaceWith(part);
      if (old.innerHTML === part.innerHTML) return;
      const follows = isAtEnd(old);
      old.replaceChildren(...part.childNodes);
      if (follows) toEnd(old);
    });
  }

  // Takes in what the server has from the stream's offset on. Says whether it could.
  function merge(stream, fresh) {
    const pairs = [...fresh.children].map((entry) => [stream.querySelector(`#${entry.id}`), entry]);
    if (pairs.some(([old]) => old && isSelected(old))) return false;
    const scroller = scrollerOf(stream);
    const isLast = stream.getBoundingClientRect().bottom <= innerHeight;
    const follows = isAtEnd(scroller) && (scroller === stream || (scroller.scrollTop > 0 && isLast));
    for (const [old, entry] of pairs) old ? renew(old, entry) : stream.append(entry);
    for (const name of ["stream", "running", "behind"]) {
      if (name in fresh.dataset) stream.dataset[name] = fresh.dataset[name];
      else delete stream.dataset[name];
    }
    begin();
    if (follows && !isSelected(stream)) {
      let excess = stream.textContent.length - MOST_HELD;
      while (excess > 0 && stream.children.length > 1) {
        excess -= stream.firstElementChild.textContent.length;
        stream.firstElementChild.remove();
      }
      toEnd(scroller);
    }
    return true;
  }

  async function readOn(stream) {
    if (document.hidden || stream.textContent.length > 2 * MOST_HELD && !isAtEnd(scrollerOf(stream))) return false;
    const answer = await fetch(stream.dataset.stream, { signal: AbortSignal.timeout(30000) });
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    const fresh = page.querySelector("[data-stream]");
    return fresh !== null && merge(stream, fresh);
  }

  async function follow(stream) {
    let hurry = false;
    while (stream.isConnected && ("running" in stream.dataset || "behind" in stream.dataset)) {
      await new Promise((resume) => setTimeout(resume, hurry ? 50 : PAUSE));
      hurry = (await readOn(stream).catch(() => false)) && "behind" in stream.dataset;
    }
  }

  // Attends to the parts that are new to the page. Only a stream that is at its end is followed.
  function begin() {
    for (const part of document.querySelectorAll("[data-stream], [data-from-end]")) {
      if (begun.has(part) || part.closest("details:not([open])")) continue;
      begun.add(part);
      if ("fromEnd" in part.dataset) toEnd(part);
      if ("running" in part.dataset && !("behind" in part.dataset)) follow(part);
    }
  }

  document.addEventListener("live:updated", begin);
  document.addEventListener("toggle", begin, true);
  begin();
  document.getElementById("marked")?.scrollIntoView({ block: "center" });
})();
