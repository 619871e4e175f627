// Mends the controls of Chainlit's page where it has no setting for that.

const NAMES = {
  "#chat-input": "Message",
  "#chat-submit": "Send",
  "#stop-button": "Stop",
  "#chat-settings-open-modal": "Settings",
  "#new-chat-button": "New chat",
  "#upload-button, #upload-button-loading": "Attach an image",
  "#attachments button": "Remove the image",
  "#theme-toggle": "Theme",
  "button:has(.lucide-copy)": "Copy",
  "button:has(.lucide-arrow-down)": "Go to the end",
  '#chat-settings [role="radiogroup"]': "Kind of constraint",
};

const all = (selector) => document.querySelectorAll(selector);

function nameControls() {
  for (const [selector, name] of Object.entries(NAMES)) {
    for (const control of all(selector)) if (control.ariaLabel !== name) control.ariaLabel = name;
  }
  // Chainlit presents this button as decoration.
  for (const button of all('button[role="presentation"]')) button.removeAttribute("role");
}

// Makes Reset empty the form. Chainlit's own only goes back to what was last confirmed.
function emptyForm(event) {
  if (!event.target.closest("#chat-settings :has(> #confirm) > :first-child")) return;
  event.stopPropagation();
  document.querySelector('#chat-settings [role="radio"]').click();
  for (const on of all('#chat-settings [role="switch"][aria-checked="true"]')) on.click();
  for (const field of all("#chat-settings :is(input, textarea)[id]")) {
    // React ignores a value that is set through the element's own property.
    Reflect.set(Object.getPrototypeOf(field), "value", "", field);
    field.dispatchEvent(new Event("input", { bubbles: true }));
  }
}

// A click beside the form would close it, and discard what was pasted there.
function keepFormOpen(event) {
  const form = document.querySelector('#chat-settings[data-state="open"]');
  if (form && !form.contains(event.target)) event.stopPropagation();
}

// Escape would discard what was typed, so it closes only a form that was not edited.
function keepEditedFormOpen(event) {
  if (event.key !== "Escape" || !document.querySelector('#chat-settings[data-state="open"][data-edited]')) return;
  event.stopPropagation();
}

// A code block's button would copy the line break that Markdown adds, which a regex does not allow for.
if (navigator.clipboard) {
  const write = navigator.clipboard.writeText.bind(navigator.clipboard);
  navigator.clipboard.writeText = (text) => write(text.replace(/\n$/, ""));
}

addEventListener("click", emptyForm, true);
addEventListener("input", (event) => event.target.closest?.("#chat-settings")?.setAttribute("data-edited", ""), true);
addEventListener("keydown", keepEditedFormOpen, true);
addEventListener("pointerdown", keepFormOpen, true);
new MutationObserver(nameControls).observe(document, { childList: true, subtree: true });
nameControls();
