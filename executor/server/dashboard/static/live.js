// Keeps the parts marked data-live as the server would render them now, and says when it cannot.
// What is marked data-keep is left alone. Pages work without this script.
"use strict";

(() => {
  const PAUSE = 2000;
  const PATIENCE = 10000;
  const liveParts = () => [...document.querySelectorAll("[id][data-live]")];
  const isKept = (node) => node.dataset?.keep !== undefined;
  let updatedAt = new Date();
  let sentAt = -Infinity;

  // A part must not change under a selection, or under a form that is on its way.
  const isSending = () => performance.now() - sentAt < PATIENCE;
  function isSelected(part) {
    const selection = getSelection();
    return !selection.isCollapsed && selection.containsNode(part, true);
  }

  // Nor may it take away words that are being written, as when somebody else has answered first.
  const losesWords = (part, fresh) =>
    [...part.querySelectorAll("textarea[id]")].some((box) => box.value && !fresh.ownerDocument.getElementById(box.id));

  const callbacks = {
    beforeNodeMorphed: (old, fresh) => !(isKept(old) && isKept(fresh) && old.id === fresh.id),
    beforeAttributeUpdated: (name, node) => !(name === "open" && node.tagName === "DETAILS"),
  };

  // Returns why the page is being held still, if it is.
  async function refresh() {
    const answer = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE) });
    if (answer.redirected) return location.reload();
    if (!answer.ok) throw new Error(`the server answers ${answer.status}`);
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    let held;
    for (const part of isSending() ? [] : liveParts()) {
      const fresh = page.getElementById(part.id);
      if (!fresh) return location.reload();
      if (isSelected(part)) held = "text is selected";
      else if (losesWords(part, fresh)) held = "the job that you are writing to has moved on";
      else Idiomorph.morph(part, fresh, { callbacks });
    }
    document.title = page.title;
    document.dispatchEvent(new Event("live:updated"));
    return held;
  }

  function say(word, tone, warning = "") {
    const [pulse, stale] = ["pulse", "stale"].map((id) => document.getElementById(id));
    // Screen readers announce every change, so the same text is not set twice.
    if (pulse.textContent !== word) pulse.textContent = word;
    if (stale.textContent !== warning) stale.textContent = warning;
    Object.assign(pulse, { className: `state ${tone}`, hidden: !word });
    stale.hidden = !warning;
  }

  async function round() {
    const since = `This page is as it was at ${updatedAt.toLocaleTimeString()}`;
    try {
      const held = await refresh();
      if (held) return say("Paused", "wary", `${since}, since ${held}.`);
      updatedAt = new Date();
      say("Live", "good");
    } catch (error) {
      const cause = error.name === "Error" ? error.message : "the server cannot be reached";
      say("Not updating", "bad", `${since}: ${cause}.`);
    }
  }

  // Resolves after a pause, or as soon as a hidden page is shown again.
  const nextTurn = () =>
    new Promise((resume) => {
      const timer = setTimeout(resume, PAUSE);
      document.onvisibilitychange = () => resume(clearTimeout(timer));
    });

  async function follow() {
    if (!document.getElementById("pulse") || !liveParts().length) return;
    say("Live", "good");
    while (liveParts().length) {
      await nextTurn();
      if (!document.hidden && !isSending()) await round();
    }
    say("", "");
  }

  addEventListener("submit", (event) => {
    if (event.target.method !== "post") return;
    const question = event.submitter?.dataset.confirm;
    if (isSending() || (question && !confirm(question))) event.preventDefault();
    else sentAt = performance.now();
  });
  addEventListener("pageshow", () => (sentAt = -Infinity));
  addEventListener("keydown", (event) => {
    // Only from a text box: on a button, this would skip its question and lose its value.
    const isShortcut = event.key === "Enter" && (event.ctrlKey || event.metaKey);
    if (isShortcut && event.target.matches("textarea")) event.target.form.requestSubmit();
  });
  document.querySelector("[data-send-at-once]")?.requestSubmit();
  follow();
})();
