"""Serves a page on two ports, and prints what a script on each reads of a streamed reply, or why it could not."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import sync_playwright

url, ports, chromium, *flags = sys.argv[1:]
READ = """async url => {
    try {
        const reply = await fetch(`${url}/v1/chat/completions`, {
            method: "POST",
            headers: {"authorization": "Bearer unused", "content-type": "application/json"},
            body: JSON.stringify({messages: [{role: "user", content: "Count to nine."}], max_tokens: 12, stream: true}),
        });
        const reads = [];
        for await (const text of reply.body.pipeThrough(new TextDecoderStream())) reads.push(text);
        return {status: reply.status, id: reply.headers.get("x-request-id"), reads};
    } catch (error) {
        return {error: error.message};
    }
}"""


class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("content-type", "text/html")
        self.end_headers()
        self.wfile.write(b"<!doctype html><title>An application</title>")


with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=chromium, args=flags).new_page()
    for port in ports.split(","):
        threading.Thread(target=ThreadingHTTPServer(("127.0.0.1", int(port)), Page).serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{port}/")
        print(json.dumps(page.evaluate(READ, url)))
