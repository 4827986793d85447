"""Run the command line in this process, and write small tables for it."""

import csv
import http.client
import json
import os
import re
import subprocess
import sys
from contextlib import chdir, closing, contextmanager

import numpy as np
from typer.testing import CliRunner

from demur._cli.app import app
from demur._service.bodies import items_of
from demur._service.handling import Handler, Request
from demur._stream.monitor import monitor_of
from demur._stream.opening import open_stream
from demur._stream.options import StreamOptions

NAMES = np.array(["NA", "10", "=worn"])


class Command:
    def __init__(self, folder):
        self.folder = folder

    def run(self, line, *more):
        with chdir(self.folder):
            return CliRunner().invoke(app, [*line.split(), *map(str, more)], catch_exceptions=False)

    def ok(self, line, *more):
        """Return the JSON summary."""
        result = self.run(line, *more, "--json")
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    def refused(self, line, *more):
        """Return the message, having checked that no file appeared."""
        before = set(self.folder.iterdir())
        result = self.run(line, *more)
        assert (result.exit_code, result.stdout) == (2, ""), result.output
        assert set(self.folder.iterdir()) == before
        return result.stderr

    def write(self, name, rows, **dialect):
        with (self.folder / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, **dialect).writerows(rows)

    def read(self, name):
        with (self.folder / name).open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    def column(self, name, column):
        return [row[column] for row in self.read(name)]


class Server:
    def __init__(self, model, state, token="", flags=(), port=0):
        """With no model, it serves the inbox alone."""
        served = ["serve", model, "--state", state] if model else ["inbox", state]
        command = [sys.executable, "-m", "demur", *served, "--port", str(port)]
        environment = os.environ | {"DEMUR_TOKEN": token}
        self.process = subprocess.Popen(
            [*command, *flags], stderr=subprocess.PIPE, text=True, env=environment
        )
        addresses = (re.search(r"127\.0\.0\.1:(\d+)", line) for line in self.process.stderr)
        self.port = int(next(filter(None, addresses))[1])

    def call(self, route, body=None, **headers):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            sent = body if isinstance(body, bytes | None) else json.dumps(body)
            connection.request("GET" if body is None else "POST", route, sent, headers)
            response = connection.getresponse()
            text = response.read().decode()
        return response.status, text if route == "/metrics" else json.loads(text)

    def ok(self, route, body=None):
        status, content = self.call(route, body)
        assert status == 200, content
        return content

    def kill(self):
        if self.process.returncode is None:
            self.process.kill()
            self.process.communicate()


class Service(Handler):
    """The service, less its socket."""

    @property
    def monitor(self):
        return monitor_of(self.stream)

    def assess(self, body):
        return self._reply("rows", body)

    def record(self, body):
        return self._reply("labels", body)

    def _reply(self, kind, body):
        (reply,) = self.replies([Request(kind, items_of(body, kind))])
        if isinstance(reply, Exception):
            raise reply
        return reply


@contextmanager
def served(model, state, swap=False, **options):
    with open_stream(state, model, StreamOptions(**options), swap) as stream:
        service = Service(stream)
    with closing(stream):
        yield service


def readings(views, y):
    """Return a header and rows of text: id, state, and the views gyro, audio and heat."""
    names = zip(("gyro", "audio", "heat"), views, strict=True)
    header = ["id", "state", *(f"{n}_{i}" for n, view in names for i in range(view.shape[1]))]
    numbers = np.hstack(views).round(4)
    return [header] + [
        [f"{row:03}", NAMES[y[row]], *map(str, numbers[row])] for row in range(len(y))
    ]
