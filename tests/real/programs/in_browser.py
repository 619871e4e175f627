"""Works the page of `textgen ui` in Chromium. Each line of stdin calls a method of Visitor, and is answered in JSON."""

import json
import sys

from playwright.sync_api import expect, sync_playwright

REPLIES = ".ai-message"
READ = """reply => ({
    text: reply.querySelector("code")?.textContent.replace(/\\n$/, ""),
    json: !!reply.querySelector("code.language-json"),
    caption: reply.querySelector("[role=article]")?.textContent ?? "",
    markup: [...reply.querySelectorAll(".message-content :is(a, img, script, iframe, h1, b)")].map(e => e.outerHTML),
})"""


class Visitor:
    def __init__(self, browser, url):
        self.page = browser.new_page(viewport={"width": 960, "height": 940})
        self.page.set_default_timeout(90_000)
        self.requests, self.blocked = [], []
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("websocket", lambda socket: self.requests.append(socket.url))
        self.page.on("console", lambda line: "Content Security Policy" in line.text and self.blocked.append(line.text))
        self.page.goto(url)
        self.page.locator("#mode-picker-trigger-preset").wait_for()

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
        expect(self.page.locator(REPLIES).filter(has_text=text).first).to_be_visible(timeout=90_000)
        return self.replies()

    def replies(self):
        return self.page.locator(REPLIES).evaluate_all(f"all => all.map({READ})")

    def preset(self, name):
        self.page.click("#mode-picker-trigger-preset")
        self.page.get_by_role("option", name=name, exact=True).click()

    def settings(self, kind, fields):
        self.page.click("#chat-settings-open-modal")
        self.page.click("#kind")
        self.page.get_by_role("option", name=kind, exact=True).click()
        for name, value in fields.items():
            self.page.fill(f"#{name}", value)
        self.page.click("#confirm")

    def click(self, selector):
        self.page.click(selector)

    def screenshot(self, path):
        self.page.mouse.move(0, 0)
        self.page.locator(".step").first.scroll_into_view_if_needed()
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
