"""The embedded model as pydantic-ai sees it."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.messages import ModelMessage, ModelResponse, ModelResponseStreamEvent, ToolCallPart
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.profiles import ModelProfile
from pydantic_ai.settings import ModelSettings

from waypost.agents.local.network import Network
from waypost.agents.local.prompts import Conversation
from waypost.agents.local.reply import Reply
from waypost.errors import CallError

# The thread is handed one short step at a time. So calls take turns, a cancelled call costs nothing more,
# and the interpreter's exit neither waits for a reply nor tears a thread out of onnxruntime.
_THREAD = ThreadPoolExecutor(1, "waypost-local-model")


class LocalModel(Model[None]):
    def __init__(self, name: str, network: Network) -> None:
        profile = ModelProfile(supports_json_schema_output=True, default_structured_output_mode="native")
        super().__init__(profile=profile)
        self._name, self._network = name, network

    @property
    def model_name(self) -> str:
        return self._name

    @property
    def system(self) -> str:
        return "local"

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        async with self.request_stream(messages, model_settings, model_request_parameters) as stream:
            async for _ in stream:
                pass
        return stream.get()

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        settings, parameters = self.prepare_request(model_settings, model_request_parameters)
        conversation = Conversation.of(messages, [p.content for p in parameters.instruction_parts or ()])
        reply = Reply(self._network, settings or {})
        yield _Stream(parameters, self, reply, reply.steps(conversation, parameters))


@dataclass
class _Stream(StreamedResponse):
    _model: LocalModel
    _reply: Reply
    _steps: Iterator[str | ToolCallPart | None]
    _timestamp: datetime = field(default_factory=lambda: datetime.now(UTC))

    async def _get_event_iterator(self) -> AsyncIterator[ModelResponseStreamEvent]:
        self._usage = self._reply.usage
        while not self.cancelled:
            part = await asyncio.wrap_future(_THREAD.submit(self._step))
            if part is False:
                self.finish_reason = self._reply.finish_reason
                return
            if isinstance(part, ToolCallPart):
                yield self._parts_manager.handle_part(vendor_part_id="call", part=part)
            elif isinstance(part, str) and part:
                for event in self._parts_manager.handle_text_delta(vendor_part_id="text", content=part):
                    yield event

    def _step(self) -> str | ToolCallPart | bool | None:
        """The next step's result, or False after the last."""
        try:
            return next(self._steps, False)
        except CallError:
            raise
        except Exception as error:  # onnxruntime's errors share no narrower class.
            raise CallError(f"The embedded model failed: {type(error).__name__}: {error}") from error

    async def close_stream(self) -> None:
        """There is nothing to close: once `cancelled`, no step is asked for."""

    @property
    def model_name(self) -> str:
        return self._model.model_name

    @property
    def provider_name(self) -> str:
        return self._model.system

    @property
    def provider_url(self) -> None:
        return None

    @property
    def timestamp(self) -> datetime:
        return self._timestamp
