"""Works the page of `textgen ui` in Chromium. Each line of stdin calls a method of Visitor, and is answered in JSON."""

import json
import sys

from playwright.sync_api import expect, sync_playwright

PATIENCE = 90_000
REPLIES = ".ai-message"
READ = """reply => ({
    text: reply.querySelector("code")?.textContent.replace(/\\n$/, ""),
    json: !!reply.querySelector("code.language-json"),
    scores: reply.querySelector("code.language-txt")?.textContent.trimEnd().split("\\n") ?? [],
    caption: reply.querySelector("[role=article]")?.textContent ?? "",
    markup: [...reply.querySelectorAll(".message-content :is(a, img, script, iframe, h1, b)")].map(e => e.outerHTML),
})"""
QUESTIONS = '.step[data-step-type="user_message"]'
READ_QUESTION = """step => [step.textContent, getComputedStyle(step, "::after").content.replace(/^none$|"/g, "")]"""


class Visitor:
    def __init__(self, browser, url):
        self.page = browser.new_page(
            viewport={"width": 960, "height": 940}, permissions=["clipboard-read", "clipboard-write"]
        )
        self.page.set_default_timeout(PATIENCE)
        self.requests, self.blocked, self.alerts = [], [], []
        self.page.on("dialog", lambda alert: (self.alerts.append(alert.message), alert.dismiss()))
        self.page.on("request", lambda request: self.requests.append(request.url.removeprefix("blob:")))
        self.page.on("websocket", lambda socket: self.requests.append(socket.url))
        self.page.on("console", lambda line: "Content Security Policy" in line.text and self.blocked.append(line.text))
        self.page.on("pageerror", lambda error: self.blocked.append(str(error)))
        self.page.goto(url)
        self.page.locator("#mode-picker-trigger-preset").wait_for()
        self.devtools = self.page.context.new_cdp_session(self.page)
        self.devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def send(self, text):
        self.page.fill("#chat-input", text)
        self.page.click("#chat-submit")

    def ask(self, text):
        """The last thing that the page says in return."""
        before = self.page.locator(REPLIES).count()
        self.send(text)
        self.page.locator(REPLIES).nth(before).wait_for()
        self.idle()
        return self.replies()[-1]

    def idle(self):
        self.page.locator("#chat-submit").wait_for()

    def see(self, text):
        expect(self.page.locator(REPLIES).filter(has_text=text).first).to_be_visible(timeout=PATIENCE)
        return self.replies()

    def replies(self):
        return self.page.locator(REPLIES).evaluate_all(f"all => all.map({READ})")

    def questions(self):
        """Each message of the visitor's, with the note that the page shows below it."""
        return dict(self.page.locator(QUESTIONS).evaluate_all(f"all => all.map({READ_QUESTION})"))

    def copy(self):
        """What the last reply's button copies."""
        self.page.locator(REPLIES).last.get_by_role("button", name="Copy").click()
        self.page.locator(REPLIES).last.locator(".lucide-check").wait_for()
        return self.page.evaluate("navigator.clipboard.readText()")

    def attach(self, path):
        with self.page.expect_file_chooser() as opened:
            self.press("Attach an image")
        opened.value.set_files(path)
        self.page.locator("#attachments").wait_for()
        self.page.locator("#upload-button").wait_for()

    def preset(self, name):
        self.page.click("#mode-picker-trigger-preset")
        self.page.get_by_role("option", name=name, exact=True).click()
        self.wait_for("#mode-picker-popover-preset", "detached")  # It takes the focus as it goes.

    def settings(self, kind, fields):
        self.edit_settings(kind, fields)
        self.press("Confirm")

    def edit_settings(self, kind, fields):
        self.press("Settings")
        self.page.get_by_role("radio", name=kind, exact=True).click()
        for name, value in fields.items():
            if isinstance(value, bool):
                self.page.set_checked(f"#{name}", value)
            else:
                self.page.fill(f"#{name}", value)

    def value(self, name):
        return self.page.input_value(f"#{name}")

    def paste(self, name, character, count):
        """What the page objects, if anything."""
        self.page.fill(f"#{name}", character * count)
        return self.alerts

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()
        if name in ("Confirm", "Cancel"):  # The form holds the focus while it fades.
            self.wait_for("#chat-settings", "detached")

    def click(self, selector):
        self.page.click(selector)

    def key(self, name):
        self.page.keyboard.press(name)

    def click_at(self, x, y):
        self.page.mouse.click(x, y)

    def wait_for(self, selector, state="visible"):
        self.page.locator(selector).first.wait_for(state=state)

    def nameless(self):
        """The roles of the controls for which a screen reader has no name."""
        nodes = self.devtools.send("Accessibility.getFullAXTree")["nodes"]
        roles = [node["role"]["value"] for node in nodes if not node["ignored"] and not node["name"]["value"]]
        return [role for role in roles if role in ("button", "textbox", "radio", "switch", "combobox")]

    def busy_seconds(self):
        """The processor time that the page has taken."""
        metrics = self.devtools.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    def screenshot(self, path):
        self.page.mouse.move(0, 0)
        self.page.evaluate("document.querySelector('.step')?.scrollIntoView({block: 'end'})")
        self.page.screenshot(path=path, animations="disabled", style="button:has(.lucide-arrow-down) {display: none}")

    def leave(self):
        self.page.context.close()
        return {"requests": self.requests, "blocked": self.blocked}


with sync_playwright() as playwright:
    chromium = playwright.chromium.launch(executable_path=sys.argv[1], args=sys.argv[2:])
    visitors = []
    for line in sys.stdin:
        number, method, arguments = json.loads(line)
        try:
            if method == "arrive":
                visitors.append(Visitor(chromium, *arguments))
                result = len(visitors) - 1
            else:
                result = getattr(visitors[number], method)(*arguments)
            print(json.dumps({"result": result}), flush=True)
        except Exception as error:
            print(json.dumps({"error": str(error)}), flush=True)
