"""Steady load on a service in the cluster."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import openai

from testbed.kube import eventually

_TOKENS = 25


@contextlib.contextmanager
def no_request_fails(space, *, clients=2, key="-", scripted=True, url=None):
    """Each client streams on one kept-alive connection with no retry, from before the block until after it.

    They call the Service unless `url` is given.
    """
    stop, answers = threading.Event(), [0] * clients

    def stream(number, url):
        with openai.OpenAI(base_url=url, api_key=key, max_retries=0, timeout=120) as client:
            while not stop.is_set():
                messages = [{"role": "user", "content": f"Go on, {answers[number]}."}]  # A router spreads these.
                chunks = list(
                    client.chat.completions.create(model="smol", messages=messages, stream=True, max_tokens=_TOKENS)
                )
                text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
                assert text == " word" * _TOKENS or not scripted
                assert chunks[-1].choices[0].finish_reason in ("length", "stop")
                answers[number] += 1

    def each_is_answered_again():
        before = list(answers)
        eventually(lambda: any(each.done() for each in running) or all(map(int.__gt__, answers, before)), within=120)

    with space.api_url("smol") as service, ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(stream, number, url or service) for number in range(clients)]
        try:
            each_is_answered_again()
            yield
            each_is_answered_again()
        finally:
            stop.set()
        for each in running:
            each.result()
    print(f"{sum(answers)} streams, none lost")
