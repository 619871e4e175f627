// Keeps this tab's history and settings, and answers the calls of tab.py.
// The history is the answered turns that are on the page, and every other turn is marked as left out.
(() => {
  "use strict";

  const QUESTION = '.step[data-step-type="user_message"]';
  const turns = new Map(); // From the id of a question's element to its messages.
  let unseen = new Set(); // The turns that did not fit the model's context in the last request.
  let settings = {};
  let longestText = Infinity;

  const all = (selector) => [...document.querySelectorAll(selector)];
  const idOf = (question) => question.querySelector('[id^="step-"]').id;
  const kept = () => all(QUESTION).map(idOf).filter((id) => turns.has(id));

  const calls = {
    greet({ limit }) {
      longestText = limit / 8; // The form has two long fields, and a character takes up to three bytes.
      const shown = new Set(kept());
      for (const id of turns.keys()) if (!shown.has(id)) turns.delete(id);
      // An upload ends with its session, and Chainlit would silently send the message without it.
      const images = all("#attachments button");
      images.forEach((remove) => remove.click());
      return {
        settings,
        hasForm: !!document.getElementById("chat-settings-open-modal"),
        preset: document.getElementById("mode-picker-trigger-preset")?.textContent ?? null,
        lostImages: images.length,
      };
    },
    recall: () => ({ settings, history: kept().flatMap((id) => turns.get(id)) }),
    keep({ id, turn, dropped }) {
      unseen = new Set(kept().slice(0, dropped / turn.length));
      turns.set(`step-${id}`, turn);
      mark();
      return {};
    },
    drawn: () => ({}),
  };

  addEventListener("chainlit-call-fn", ({ detail: { name, args, callback } }) => {
    const answer = calls[name](args);
    // The server hangs up on a message that is over its limit.
    if (new Blob([JSON.stringify(answer)]).size > args.limit - 1024) {
      const size = `${args.limit / 2 ** 20} MiB`;
      callback({ error: `the history and the settings exceed ${size}: shorten the settings, or begin a new chat` });
    } else {
      callback(answer);
    }
  });

  // The form is read from the page, because Chainlit's own message about it is lost with a connection.
  function readForm({ target }) {
    if (!target.closest("#chat-settings #confirm")) return;
    settings = Object.fromEntries([
      ["kind", document.querySelector('#chat-settings [role="radio"][aria-checked="true"]').value],
      ...all('#chat-settings [role="switch"]').map((field) => [field.id, field.ariaChecked === "true"]),
      ...all("#chat-settings :is(input, textarea)[id]").map((field) => [field.id, field.value]),
    ]);
  }

  // Chainlit sends a field as it is edited, so one over the server's limit would break the connection.
  function refuseLongText(event) {
    const field = event.target;
    if (!event.data || !(field instanceof HTMLTextAreaElement)) return;
    const length = field.value.length - (field.selectionEnd - field.selectionStart) + event.data.length;
    if (length <= longestText) return;
    event.preventDefault();
    alert(`This text was not inserted: a field holds up to ${longestText.toLocaleString("en")} characters.`);
  }

  function leftOut(question, isBeingAnswered) {
    if (unseen.has(idOf(question))) return "too long ago for the model's context";
    return turns.has(idOf(question)) || isBeingAnswered ? "" : "not in the history";
  }

  function mark() {
    const answering = document.getElementById("stop-button") && !document.getElementById("session-error");
    const last = all(QUESTION).at(-1);
    let why = "";
    for (const step of all(".step")) {
      if (step.matches(QUESTION)) why = leftOut(step, answering && step === last);
      if (step.dataset.leftOut !== why) step.dataset.leftOut = why;
    }
  }

  addEventListener("click", readForm, true);
  addEventListener("beforeinput", refuseLongText, true);
  new MutationObserver(mark).observe(document, { childList: true, subtree: true });
  delete window.showOpenFilePicker; // The paper clip then opens a plain file input, as it does in other browsers.
  import("./controls.js");
})();
