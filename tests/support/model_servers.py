"""The scripted model server, in Anthropic's and Google's wire formats. Both sign their reasoning."""

import json

from support.openai_server import INPUT_TOKENS, OUTPUT_TOKENS, OpenAIServer, event, words

SIGNATURE = "c2lnbmVkLWJ5LXRoZS1wcm92aWRlcg=="


class AnthropicServer(OpenAIServer):
    base_path = ""

    def system(self, body):
        system = body.get("system", "")
        return system if isinstance(system, str) else "".join(block["text"] for block in system)

    def refusal(self, body):
        return None

    def output_tool(self, body):
        native = "format" in body.get("output_config", {})
        return body["tools"][-1]["name"] if body.get("tools") and not native else None

    def whole(self, text, calls, body):
        uses = [
            {"type": "tool_use", "id": f"toolu_{len(body['messages'])}_{i}", "name": name, "input": arguments}
            for i, (name, arguments) in enumerate(calls)
        ]
        thought = {"type": "thinking", "thinking": "Hmm.", "signature": SIGNATURE}
        return {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": [thought, *uses] if calls else [{"type": "text", "text": text}],
            "stop_reason": "tool_use" if calls else "end_turn",
            "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS},
        }

    def events(self, text, calls, body):
        message = self.whole(text, calls, body)
        events = [_typed("message_start", message={**message, "content": [], "stop_reason": None})]
        for index, block in enumerate(message["content"]):
            empty, deltas = _in_pieces(block)
            events.append(_typed("content_block_start", index=index, content_block={**block, **empty}))
            events += [_typed("content_block_delta", index=index, delta=delta) for delta in deltas]
            events.append(_typed("content_block_stop", index=index))
        stop = {"stop_reason": message["stop_reason"]}
        usage = {"output_tokens": OUTPUT_TOKENS}
        return events, [_typed("message_delta", delta=stop, usage=usage), _typed("message_stop")]


def _typed(kind, **fields):
    return event({"type": kind, **fields}, kind)


def _in_pieces(block):
    if block["type"] == "text":
        return {"text": ""}, [{"type": "text_delta", "text": word} for word in words(block["text"])]
    if block["type"] == "tool_use":
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
    deltas = [{"type": f"{key}_delta", key: block[key]} for key in ("thinking", "signature")]
    return {"thinking": "", "signature": ""}, deltas


class GoogleServer(OpenAIServer):
    base_path = ""

    def system(self, body):
        return "".join(part["text"] for part in body.get("systemInstruction", {}).get("parts", []))

    def refusal(self, body):
        return None

    def output_tool(self, body):
        native = "responseJsonSchema" in body.get("generationConfig", {})
        return (
            body["tools"][-1]["functionDeclarations"][-1]["name"]
            if body.get("tools") and not native
            else None
        )

    def streamed(self, request):
        return "streamGenerateContent" in request.path

    def whole(self, text, calls, body):
        return _candidate(_function_calls(calls) or [{"text": text}], finishReason="STOP")

    def events(self, text, calls, body):
        parts = _function_calls(calls) or [{"text": word} for word in words(text)]
        return [event(_candidate([part])) for part in parts], [event(self.whole("", [], body))]


def _function_calls(calls):
    return [
        {"functionCall": {"name": name, "args": args}, "thoughtSignature": SIGNATURE} for name, args in calls
    ]


def _candidate(parts, **more):
    usage = {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS}
    return {"candidates": [{"content": {"role": "model", "parts": parts}, **more}], "usageMetadata": usage}
