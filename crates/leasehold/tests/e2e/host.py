"""The least of a host, written from docs/hosts.md. A task's input is the Python that its handler runs."""

import json
import os
import queue
import socket
import struct
import sys
import threading

link = socket.socket(fileno=0)
incoming = link.makefile("rb")
sending = threading.Lock()
inboxes = {}
# While a handler holds this, the host reads nothing, as if its event loop were blocked.
loop = threading.Lock()


def send(kind, body=b"", **head):
    frame = json.dumps({"type": kind, **head}).encode() + b"\n" + body
    with sending:
        link.sendall(struct.pack(">I", len(frame)) + frame)


def receive():
    (length,) = struct.unpack(">I", incoming.read(4))
    head, _, body = incoming.read(length).partition(b"\n")
    return json.loads(head), body


def handle(attempt, body):
    task, _, script = body.partition(b"\n")
    calls = iter(range(1, 1 << 30))

    def say(kind, body=b"", **head):
        send(kind, body, attempt=attempt, **head)

    def hear():
        return inboxes[attempt].get()

    def call(verb):
        say("call", json.dumps(verb).encode(), call=next(calls))
        head, body = hear()
        if head["type"] == "stop":
            say("stopping")
            say("stopped")
            sys.exit()
        return json.loads(body)

    def succeed(output):
        say("succeeded", json.dumps(output).encode())

    known = {"task": json.loads(task), "say": say, "hear": hear, "call": call, "succeed": succeed}
    exec(json.loads(script), {**globals(), **known})


welcome, _ = receive()
if os.path.exists("broken"):
    sys.exit("the model is missing")
send("ready", version=1, kinds=["script"], queues=sys.argv[1:])
while True:
    head, body = receive()
    with loop:
        if head["type"] == "exit":
            sys.exit("the hooks have run")
        if head["type"] == "start":
            inboxes[head["attempt"]] = queue.Queue()
            threading.Thread(target=handle, args=(head["attempt"], body), daemon=True).start()
        else:
            inboxes[head["attempt"]].put((head, body))
