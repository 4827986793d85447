"""Open the inbox in Chromium, and label as a person would."""

import re
import socket
import threading
from contextlib import ExitStack

import numpy as np
import pandas as pd
import uvicorn
from playwright.sync_api import expect

from demur._service import api
from demur._stream.opening import reopen_stream
from tests.command import Server

MARKUP = '<img src=x onerror="document.title=1"> </script><b>&amp;\n  {{ 1 + 1 }}'
CLASSES = ["<i>cat</i>", "dog", "owl"]
# The page ignores a key just after a row appears. To it, a second passes between any two looks.
FAST_CLOCK = "{ let now = 0; performance.now = () => (now += 1000); }"
expect.set_options(timeout=20_000)


class ThreadServer:
    """The inbox within this process, which saves the seconds that another takes to start."""

    def __init__(self, state, token=None, port=0):
        self._stack = ExitStack()
        listener = self._stack.enter_context(socket.create_server(("127.0.0.1", port)))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port = listener.getsockname()[1]
        stream = self._stack.enter_context(reopen_stream(state, write=True))
        app = api.app_of(stream, state, token, decides=False, suggests=False)
        self._server = uvicorn.Server(
            uvicorn.Config(self._stack.enter_context(app), log_config=None)
        )
        self._thread = threading.Thread(target=self._server.run, args=[[listener]])
        self._thread.start()

    def kill(self):
        self._server.should_exit = True
        self._thread.join()
        self._stack.close()


class Pages:
    """Starts reviews and servers, and opens pages on the last server."""

    def __init__(self, demur, browser):
        self.demur = demur
        self.browser = browser
        self.servers = []
        self.contexts = []
        self.complaints = []

    def review(self, log, promise="--min-accuracy 0.9", state="s"):
        ids = [f"r{row}" for row in range(len(log))]
        log.assign(id=ids).to_csv(self.demur.folder / "log.csv", index=False)
        self.demur.ok(f"review log.csv --id id --state {state} --seed 0 {promise}")

    def start(self, log, promise="--min-accuracy 0.9", **options):
        self.review(log, promise)
        return self.serve(**options)

    def serve(self, state="s", **options):
        """Serve a state. With `flags`, that is by the command, in a process of its own."""
        path = self.demur.folder / state
        is_command = "flags" in options
        server = Server(None, path, **options) if is_command else ThreadServer(path, **options)
        self.servers.append(server)
        return server

    def open(self, name=None, token=None, page_name="", is_patient=False):
        self.contexts.append(self.browser.new_context())
        if not is_patient:
            self.contexts[-1].add_init_script(FAST_CLOCK)
        page = self.contexts[-1].new_page()
        home = f"http://127.0.0.1:{self.servers[-1].port}/"
        complain = self.complaints.append
        page.on("pageerror", lambda error: complain(error))
        page.on("console", lambda line: "Security Policy" in line.text and complain(line))
        page.on("request", lambda sent: home in sent.url or complain(sent.url))
        page.goto(f"{home}#{page_name}")
        if name:
            page.get_by_label("Your name").fill(name)
        if token:
            page.get_by_label("Token").fill(token)
        if name or token:
            page.keyboard.press("Enter")
        return page

    def close(self):
        for context in self.contexts:
            context.close()
        for server in self.servers:
            server.kill()


def log_of(n_rows, classes=CLASSES):
    rng = np.random.default_rng(0)
    said = rng.choice(classes, n_rows)
    confidence = 1 - 0.6 * rng.beta(0.4, 2.5, n_rows)
    truth = np.where(rng.random(n_rows) < confidence, said, "a new <class>")
    return pd.DataFrame({"label": said, "confidence": confidence, "text": MARKUP, "truth": truth})


def shown_row(page):
    expect(page.locator("#work")).to_be_visible()
    return int(re.match(r"Row r(\d+)", page.inner_text("#row-name"))[1])


def enter(page, label):
    if label in CLASSES:
        page.keyboard.press(str(CLASSES.index(label) + 1))
    else:
        page.keyboard.type(label)
        page.keyboard.press("Enter")


def give(page, label, is_new=False):
    """Label the row that is shown, by keyboard, and wait until the page has moved on."""
    row = shown_row(page)
    enter(page, label)
    if is_new:
        page.get_by_role("button", name="Add it").click()
    page.wait_for_function("row => last.textContent.startsWith(`Saved r${row}:`)", arg=row)
    page.wait_for_function(
        "row => work.hidden || document.getElementById('row-name').textContent != `Row r${row}`",
        arg=row,
    )
    return row


def labels(demur, state="s"):
    demur.ok(f"export {state} -o all.csv")
    return {row["id"]: row for row in demur.read("all.csv") if row["truth"]}
