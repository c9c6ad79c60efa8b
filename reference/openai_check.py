"""Tries `shoal serve` with OpenAI's own client, which checks each reply against its types.

The tests of internal/ui/server run it as `openai_check.py URL KEY`, against a tiny model that they have taught.
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import openai

ASKED = [{"role": "user", "content": "A?"}]
ANSWER = "ay é🐟"
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]


def same(got: object, want: object) -> None:
    if got != want:
        raise SystemExit(f"got {got!r}, want {want!r}")


def check_chat(client: Any, model: str) -> None:
    settings = {"model": model, "messages": ASKED, "temperature": 0, "logprobs": True, "top_logprobs": 2, "n": 2}
    reply = client.chat.completions.create(**settings)
    same([(c.index, c.message.content, c.finish_reason) for c in reply.choices], [(i, ANSWER, "stop") for i in (0, 1)])
    tokens = reply.choices[0].logprobs.content
    same(bytes(b for token in tokens[:-1] for b in token.bytes).decode(), "ay<x> é🐟")
    same(reply.usage.completion_tokens, 2 * len(tokens))
    with client.chat.completions.stream(**settings, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    same([c.message.content for c in streamed.choices], [ANSWER, ANSWER])
    same([t.model_dump() for t in streamed.choices[1].logprobs.content], [t.model_dump() for t in tokens])
    same(streamed.usage, reply.usage)


def check_tools(client: Any, model: str) -> None:
    settings = {"model": model, "tools": TOOLS, "temperature": 0}
    asked = [{"role": "user", "content": "T?"}]
    whole = client.chat.completions.create(**settings, messages=asked).choices[0]
    streamed = openai.lib.streaming.chat.ChatCompletionStreamState()
    for chunk in client.chat.completions.create(**settings, messages=asked, stream=True):
        streamed.handle_chunk(chunk)
    for choice in whole, streamed.get_final_completion().choices[0]:
        same(choice.finish_reason, "tool_calls")
        calls = [(c.function.name, json.loads(c.function.arguments)) for c in choice.message.tool_calls]
        same(calls, [("f", {"x": 1}), ("f", {})])
    results = [{"role": "tool", "tool_call_id": call.id, "content": "7"} for call in whole.message.tool_calls]
    after = client.chat.completions.create(**settings, messages=[*asked, whole.message, *results])
    same(after.choices[0].message.content, "seven")


def check_completions(client: Any, model: str) -> None:
    settings = {"model": model, "prompt": ["a", "b"], "n": 2, "seed": 0, "max_tokens": 5, "logprobs": 1}
    reply = client.completions.create(**settings)
    same([c.index for c in reply.choices], [0, 1, 2, 3])
    same(reply.usage.completion_tokens, sum(len(c.logprobs.tokens) for c in reply.choices))
    texts = [""] * 4
    # The client's type for a chunk is that of a whole reply, whose finish_reason cannot be null.
    lenient = openai.OpenAI(base_url=client.base_url, api_key=client.api_key, http_client=direct())
    for chunk in lenient.completions.create(**settings, stream=True):
        texts[chunk.choices[0].index] += chunk.choices[0].text
    same(texts, [c.text for c in reply.choices])


def refusal(call: Callable[[], object]) -> tuple[str, str | None, str | None]:
    try:
        call()
    except openai.APIStatusError as error:
        return type(error).__name__, error.code, error.param
    raise SystemExit("the request was not refused")


def check_errors(client: Any, model: str) -> None:
    create = client.chat.completions.create
    same(refusal(lambda: client.models.retrieve("other")), ("NotFoundError", "model_not_found", "model"))
    same(refusal(client.with_options(api_key="wrong").models.list), ("AuthenticationError", "invalid_api_key", None))
    same(
        refusal(lambda: create(model=model, messages=ASKED * 100, stream=True)),
        ("BadRequestError", "context_length_exceeded", "messages"),
    )
    same(
        refusal(lambda: create(model=model, messages=ASKED, response_format={"type": "json_object"})),
        ("BadRequestError", "unsupported_parameter", "response_format"),
    )


def direct() -> Any:
    """Returns a transport that goes through no proxy."""
    return openai.DefaultHttpxClient(trust_env=False)


def main() -> None:
    url, key = sys.argv[1:]
    client = openai.OpenAI(
        base_url=url, api_key=key, max_retries=0, http_client=direct(), _strict_response_validation=True
    )
    model = client.models.list().data[0].id
    same(client.models.retrieve(model).id, model)
    for check in check_chat, check_tools, check_completions, check_errors:
        check(client, model)


if __name__ == "__main__":
    main()
