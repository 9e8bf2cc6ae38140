"""Sends one request to the policy model, through its vendor's own client."""

import os
import re
from typing import Any, NamedTuple

_TIMEOUT_SECONDS = 120
# These refuse a temperature, as Claude does.
_REASONING_MODEL = re.compile(r"(openai/)?(o\d|gpt-([5-9]|1\d))")


class Completion(NamedTuple):
    text: str
    prompt_tokens: int
    completion_tokens: int


def complete(model: str, system: str, user: str, temperature: float) -> Completion:
    """The client is imported only now, and a missing one raises ImportError."""
    if model.startswith("claude"):
        return _anthropic(model, system, user)
    if model.startswith("gemini"):
        return _vertex(model, system, user, temperature)
    return _openai(model, system, user, temperature)


def _anthropic(model: str, system: str, user: str) -> Completion:
    import anthropic

    reply = anthropic.Anthropic(timeout=_TIMEOUT_SECONDS).messages.create(
        model=model, system=system, messages=[{"role": "user", "content": user}], max_tokens=8192
    )
    text = "".join(block.text for block in reply.content if block.type == "text")
    return Completion(text, reply.usage.input_tokens, reply.usage.output_tokens)


def _vertex(model: str, system: str, user: str, temperature: float) -> Completion:
    from google import genai

    settings = {"system_instruction": system, "temperature": temperature}
    with genai.Client(vertexai=True) as client:
        reply = client.models.generate_content(model=model, contents=user, config=settings)
    usage = reply.usage_metadata
    return Completion(
        reply.text or "", (usage and usage.prompt_token_count) or 0, (usage and usage.candidates_token_count) or 0
    )


def _openai_endpoint(model: str) -> dict[str, Any]:
    if key := os.environ.get("OPENROUTER_API_KEY"):
        return {"base_url": "https://openrouter.ai/api/v1", "api_key": key}
    if model.startswith(("meta-llama/", "Qwen/")):
        return {"base_url": "http://127.0.0.1:8000/v1", "api_key": "none"}
    return {}


def _openai(model: str, system: str, user: str, temperature: float) -> Completion:
    import openai

    reasons = bool(_REASONING_MODEL.match(model))
    messages: Any = [
        {"role": "developer" if reasons else "system", "content": system},
        {"role": "user", "content": user},
    ]
    sampling: dict[str, Any] = {} if reasons or "claude" in model else {"temperature": temperature}
    client = openai.OpenAI(timeout=_TIMEOUT_SECONDS, **_openai_endpoint(model))
    reply = client.chat.completions.create(model=model, messages=messages, **sampling)
    tokens = (reply.usage.prompt_tokens, reply.usage.completion_tokens) if reply.usage else (0, 0)
    return Completion(reply.choices[0].message.content or "", *tokens)
