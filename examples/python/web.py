"""A small web app before the agent. It keeps no state, so it may be restarted while a mail awaits approval.

    python web.py [PORT]

    curl --json '{"id": "m1", "thread": "t1", "text": "When do you open? Where?"}' localhost:8000/mails
    curl localhost:8000/mails/TASK_ID/events         # follows the agent, and shows its draft
    curl --json true localhost:8000/mails/TASK_ID/approval
    curl localhost:8000/mails/TASK_ID

In an `async` framework the calls are `await agent.submit(mail)` and `agent.attach(id)`.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import leasehold
from agent import Mail, agent


class Routes(BaseHTTPRequestHandler):
    def route(self) -> None:
        match self.command, self.path.strip("/").split("/"):
            case "POST", ["mails"]:
                mail = Mail(**self.body())
                # A mail that is posted twice is one task, and the mails of a thread are answered in order.
                run = agent.options(key=mail.id, serial=mail.thread).submit_sync(mail)
                self.answer(200, {"task": run.id, "duplicate": run.duplicate})
            case "POST", ["mails", id, "approval"]:
                agent.attach_sync(id).send("approval", self.body() is True)
                self.answer(200, {})
            case "GET", ["mails", id]:
                task = agent.attach_sync(id).info()
                self.answer(200, {"state": task.state, "reply": task.output})
            case "GET", ["mails", id, "events"]:
                self.stream(agent.attach_sync(id))
            case _:
                self.answer(404, {"error": "there is no such page"})

    def stream(self, run: leasehold.SyncRun[str]) -> None:
        after = int(self.headers.get("Last-Event-ID", 0))
        # An unknown id must be refused before the answer begins.
        run.info()
        self.begin(200, "text/event-stream")
        for event in run.events(after=after, follow=True):
            self.wfile.write(f"id: {event.cursor}\ndata: {json.dumps(event.value)}\n\n".encode())

    def serve(self) -> None:
        try:
            self.route()
        except leasehold.Refused as refused:
            self.answer(
                {"not_found": 404, "conflict": 409}.get(refused.code, 400), {"error": refused.message}
            )
        except (TypeError, ValueError) as error:
            self.answer(400, {"error": str(error)})
        except leasehold.Unreachable as error:
            self.answer(503, {"error": str(error)})
        except ConnectionError:
            self.log_message("the reader has left")

    do_GET = do_POST = serve

    def body(self) -> Any:
        return json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))

    def begin(self, status: int, content_type: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def answer(self, status: int, value: object) -> None:
        self.begin(status, "application/json")
        self.wfile.write(json.dumps(value).encode() + b"\n")


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8000), Routes) as server:
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
