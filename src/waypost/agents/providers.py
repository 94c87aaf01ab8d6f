"""Build the pydantic-ai model for each provider: one attempt a call, and only the key that it was given."""

import os
from collections.abc import Callable
from urllib.parse import urlsplit

import httpx2
from pydantic_ai.models import Model

from waypost.agents.client import Client
from waypost.agents.models import Choice, Route

# An SDK that is given no key takes one from the environment, whatever the address.
NO_KEY = "no-key"
TIMEOUT = httpx2.Timeout(600, connect=10)
LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)


def connect(choice: Choice, route: Route) -> Client:
    http = httpx2.AsyncClient(timeout=TIMEOUT, limits=LIMITS)
    model = _BUILDERS[route.provider](route, http)
    if choice.endpoint and route.provider != "google":
        # OPENAI_CUSTOM_HEADERS and ANTHROPIC_CUSTOM_HEADERS usually hold a gateway's key.
        model.client._custom_headers = {}  # type: ignore[attr-defined]
    return Client(choice.model, model, http=http, secrets=[route.key, urlsplit(route.url).password])


def _chat_completions(route: Route, http: httpx2.AsyncClient) -> Model:
    from openai import AsyncAzureOpenAI, AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers import infer_provider_class

    url, key = route.url, route.key or NO_KEY
    version = os.environ.get("OPENAI_API_VERSION") if route.provider == "azure" else None
    sdk: AsyncOpenAI
    if version and not url.endswith("/v1"):
        sdk = AsyncAzureOpenAI(
            azure_endpoint=url, api_version=version, api_key=key, http_client=http, max_retries=0
        )
    else:
        if not urlsplit(url).path:
            url += {"azure": "/openai/v1", "ollama": "/v1"}.get(route.provider, "")
        sdk = AsyncOpenAI(base_url=url, api_key=key, http_client=http, max_retries=0)
    provider = infer_provider_class(route.provider)(openai_client=sdk)  # type: ignore[call-arg]
    # Without this flag, a stream that was cut counts as complete.
    profile = OpenAIModelProfile(openai_chat_streaming_requires_finish_reason=True)
    return OpenAIChatModel(route.name, provider=provider, profile=profile)


def _anthropic(route: Route, http: httpx2.AsyncClient) -> Model:
    from anthropic import AsyncAnthropic
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    url = route.url.removesuffix("/v1")  # The SDK adds it.
    sdk = AsyncAnthropic(base_url=url, api_key=route.key or NO_KEY, http_client=http, max_retries=0)
    return AnthropicModel(route.name, provider=AnthropicProvider(anthropic_client=sdk))


def _google(route: Route, http: httpx2.AsyncClient) -> Model:
    from google.genai.types import HttpRetryOptions
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    provider = GoogleProvider(
        base_url=route.url.removesuffix("/v1beta"),
        api_key=route.key or NO_KEY,
        http_client=http,
        retry_options=HttpRetryOptions(attempts=1),
    )
    return GoogleModel(route.name, provider=provider)


_BUILDERS: dict[str, Callable[[Route, httpx2.AsyncClient], Model]] = {
    "openai": _chat_completions,
    "azure": _chat_completions,
    "ollama": _chat_completions,
    "anthropic": _anthropic,
    "google": _google,
}
