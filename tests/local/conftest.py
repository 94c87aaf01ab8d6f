import pytest
from pydantic_ai.direct import model_request
from pydantic_ai.messages import ModelRequest, SystemPromptPart, UserPromptPart
from pydantic_ai.models import ModelRequestParameters

from waypost.agents import local


@pytest.fixture(scope="session")
def model():
    return local.load("SmolLM2-135M-Instruct")


@pytest.fixture
def ask(model):
    async def ask(prompt, *later, system="Be brief.", settings=None, **parameters):
        return await model_request(
            model,
            [ModelRequest([SystemPromptPart(system), UserPromptPart(prompt)]), *later],
            model_settings=settings,
            model_request_parameters=ModelRequestParameters(**parameters),
        )

    return ask
