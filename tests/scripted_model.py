"""A stand-in for a model: an OpenAI chat-completions server on loopback, with scripted replies.

    with ScriptedModel([call("bash", command="ls"), "Done."]) as model:
        run_the_agent(base_url=model.url, model="openai/scripted", api_key="none")
    assert "README" in model.tool_results()[0]

A step is text, a call(), or a function from the request to one of those. Only a request that
offers tools takes a step, unless `every_request` is set; so one for a title does not.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def call(tool, /, **arguments):
    return {"name": tool, "arguments": json.dumps(arguments)}


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = self.server.answer(request)
        if message is None:
            return self.reply(400, {"error": {"message": "the script has ended"}})
        reason = "tool_calls" if "tool_calls" in message else "stop"
        return self.reply(
            200,
            {
                "id": f"scripted-{len(self.server.requests)}",
                "object": "chat.completion",
                "created": 0,
                "model": request["model"],
                "choices": [{"index": 0, "message": message, "finish_reason": reason}],
                "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
            },
        )

    def reply(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class ScriptedModel(ThreadingHTTPServer):
    def __init__(self, steps, address="127.0.0.1", every_request=False):
        super().__init__((address, 0), _Handler)
        self.steps, self.every_request = list(steps), every_request
        self.requests = []
        self.port = self.server_address[1]
        self.url = f"http://{address}:{self.port}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, request):
        if not (request.get("tools") or self.every_request):
            return {"role": "assistant", "content": "A scripted conversation"}
        self.requests.append(request)
        if not self.steps:
            return None
        step = self.steps.pop(0)
        step = step(request) if callable(step) else step
        if isinstance(step, str):
            return {"role": "assistant", "content": step}
        tool_call = {"id": f"call_{len(self.requests)}", "type": "function", "function": step}
        return {"role": "assistant", "content": None, "tool_calls": [tool_call]}

    def tool_results(self):
        """What each call gave, as the last request tells it."""
        return [text_of(m) for m in self.requests[-1]["messages"] if m["role"] == "tool"]
