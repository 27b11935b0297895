"""A mock of the other agents' APIs, which leads each through one call of its shell tool.

It speaks OpenAI's Responses and Chat Completions, Gemini's generateContent, and as much of GitHub's
as Copilot needs to begin. A tool's result is answered with DONE.
"""

import json
from urllib.parse import urlsplit

from mocks import web
from mocks.base import TcpMock

DONE = "The work is done."
HOSTS = ["api.openai.com", "generativelanguage.googleapis.com", "api.github.com", "api.githubcopilot.com"]
MODEL = {"id": "gpt-5-mini", "name": "Mock", "model_picker_enabled": True, "is_chat_default": True,
         "policy": {"state": "enabled"}, "supported_endpoints": ["/chat/completions"],
         "capabilities": {"type": "chat", "family": "gpt-5-mini", "supports": {"tool_calls": True, "streaming": True},
                          "limits": {"max_prompt_tokens": 128000, "max_context_window_tokens": 128000}}}
GITHUB = {"/user": {"login": "ada", "id": 1}, "/models": {"data": [MODEL]},
          "/copilot_internal/user": {"login": "ada", "copilot_plan": "individual", "chat_enabled": True,
                                     "endpoints": {"api": "https://api.githubcopilot.com"}}}


def responses(request, command):
    tools = {tool.get("name") for tool in request.get("tools", [])}
    if "exec_command" in tools and not any(item.get("type") == "function_call_output" for item in request["input"]):
        item = {"type": "function_call", "call_id": "call", "name": "exec_command",
                "arguments": json.dumps({"cmd": command, "yield_time_ms": 30000})}
    else:
        item = {"type": "message", "id": "message", "role": "assistant",
                "content": [{"type": "output_text", "text": DONE}]}
    return [{"type": "response.created", "response": {"id": "response"}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": "response"}}]


def chat(request, command):
    tools = {tool.get("function", {}).get("name") for tool in request.get("tools", [])}
    delta, reason = {"role": "assistant", "content": DONE}, "stop"
    if "bash" in tools and not any(message["role"] == "tool" for message in request["messages"]):
        arguments = json.dumps({"command": command, "description": "Do the work", "initial_wait": 300})
        delta, reason = {"role": "assistant", "tool_calls": [
            {"index": 0, "id": "call", "type": "function", "function": {"name": "bash", "arguments": arguments}}]}, "tool_calls"
    return [{"id": "chat", "object": "chat.completion.chunk", "created": 1, "model": request["model"],
             "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}]


def gemini(request, command):
    part = {"text": DONE}
    if "run_shell_command" in json.dumps(request.get("tools", [])) and "functionResponse" not in json.dumps(request["contents"]):
        part = {"functionCall": {"name": "run_shell_command", "args": {"command": command}}}
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


class Handler(web.Handler):
    def serve(self):
        path, body = urlsplit(self.path).path, self.read_body()
        has_key = any(self.server.key in value for value in self.headers.values())
        self.server.record(event="request", path=path, has_key=has_key, body=body)
        speak = next((speak for end, speak in [("/responses", responses), ("/chat/completions", chat),
                                               (":streamGenerateContent", gemini)] if path.endswith(end)), None)
        if not has_key:
            self.whole(b"{}", 401)
        elif self.headers["Upgrade"]:
            self.whole(b"{}", 426)
        elif speak:
            self.begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
            for event in speak(json.loads(body), self.server.command):
                self.chunk(f"data: {json.dumps(event)}\n\n".encode())
            self.chunk(b"")
        else:
            self.whole(json.dumps(GITHUB.get(path, {})).encode(), 200 if path in GITHUB else 404,
                       {"Content-Type": "application/json"})

    do_GET = do_POST = serve


class Providers(TcpMock):
    """`command` is the shell command to ask for."""

    def __init__(self, bound_socket, certificate):
        self.key, self.command = None, "true"
        super().__init__(bound_socket, Handler, certificate)
