"""The reason-and-act loop. It runs from its first turn every time; recorded turns cost nothing."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from waypost.agents.mcp import McpServers
from waypost.agents.models import Choice, Models, Question
from waypost.agents.outputs import Output, referred
from waypost.agents.toolbox import Toolbox
from waypost.core import threads, transcripts
from waypost.core.transcripts import ToolCall
from waypost.definition.registry import Registry
from waypost.definition.schema import AgentSpec
from waypost.errors import InvalidInput
from waypost.runtime import telemetry
from waypost.runtime.journal import Failure, Journal
from waypost.values import Json, Object, as_text

MAX_REPAIRS = 2


class AgentTalk:
    def __init__(
        self,
        models: Models,
        mcp: McpServers,
        code: Registry,
        choose: Callable[[AgentSpec], Choice],
        journal: Journal,
    ) -> None:
        self._models, self._mcp, self._code, self._journal = models, mcp, code, journal
        self._agent = journal.visit.scope.program.agent(journal.visit.name)
        self._choice = choose(self._agent)
        self._turn = self._told = self._repairs = 0
        self._repairing = False
        self._messages: list[Object] = []
        self._converted: dict[int, object] = {}

    async def prepare(self) -> None:
        visit = self._journal.visit
        await self._models.prepare(self._choice)
        self._toolbox = await Toolbox.of(self._agent, self._code, self._mcp)
        native = self._models.native_output(self._choice)
        self._output = Output(visit.node, visit.scope.program.definition.types, native, self._toolbox.taken)
        self.schema = self._output.schema

    def edited(self, outcome: Object, value: Json) -> Object:
        return self._output.edited(outcome, value)

    async def reply(self, comment: str | None) -> Object:
        journal, limit = self._journal, self._agent.max_agentic_iterations
        if comment is not None:
            how = f", following this comment from a reviewer: {comment}"
            self._note(f"Revise your answer{how if comment else ': a reviewer rejected it.'}")
        first, self._repairs, self._repairing = max(self._turn, journal.visit.excused), 0, False
        while True:
            call = f"m{self._turn}"
            if call not in journal.calls:
                if self._turn - first >= limit:
                    message = f"The agent gave no answer in {limit} model turns (MaxAgenticIterations)."
                    raise Failure("max_turns", message, final=True)
                await self._ask(call)
            self._turn += 1
            reply = journal.calls[call]["message"]
            calls, text = transcripts.tool_calls(reply), transcripts.text_of(reply).strip()
            if outcome := await self._act(calls, text) if calls else self._conclude(call, text):
                return outcome

    async def _ask(self, call: str) -> None:
        journal, output, choice = self._journal, self._output, self._choice
        visit, driver = journal.visit, journal.driver
        self._messages = self._messages or self._opening()
        for turn in range(self._told, self._turn):
            self._messages += transcripts.turn(journal.calls, turn)
        self._told = self._turn
        system = "\n\n".join(
            filter(None, (self._agent.system_instructions, visit.node.additional_instructions))
        )
        # The embedded model takes a request for repair for a new task, and would act twice.
        tools = (
            [] if self._repairing and self._is_embedded else [*self._toolbox.offers(), *output.handoff_offers]
        )
        settings = self._agent.model_settings
        question = Question(
            system, self._messages, tools, output.native_schema, output.offers(), settings, self._converted
        )
        await journal.gate()
        journal.check_budget()
        streams = driver.is_heard and journal.state.root.program.settings.streaming_mode == "PerNode"
        about: Object = {"gen_ai.operation.name": "chat", "gen_ai.request.model": choice.model}
        with telemetry.span(driver.traced, "model", f"chat {choice.model}", about):
            reply = await self._models.ask(choice, question, partial(driver.say, visit) if streams else None)
            about |= {f"gen_ai.usage.{key}": reply["usage"][key] for key in ("input_tokens", "output_tokens")}
            if driver.traced:
                about |= telemetry.content(system, question.messages, reply["message"])
        journal.keep_reply(call, reply)
        if reply["message"].get("finish_reason") == "length":
            journal.warn("truncated", f"A reply of {visit.label!r} was cut short by its token limit.")

    @property
    def _is_embedded(self) -> bool:
        return self._choice.model.partition(":")[0] == "local"

    def _opening(self) -> list[Object]:
        state, visit, earlier = self._journal.state, self._journal.visit, self._journal.driver.earlier
        name, before = threads.name_of(state, visit), None
        if name is not None:
            before = earlier.get(
                name, earlier.get(threads.root_thread(state)) if threads.forks(state) else None
            )
        own = [*threads.history(state, visit), *threads.opening(state, visit)]
        return [*(before or ()), *threads.spelt(state, own)]

    def _conclude(self, call: str, text: str) -> Object | None:
        if not self._output.types:
            return {"value": text, "from": call}
        try:
            outcome = self._output.read_text(text)
        except InvalidInput as problem:
            self._count_repair(problem)
            self._note(f"{problem} Answer again.")
            self._repairing = True
            return None
        with suppress(ValueError):
            outcome = referred(outcome, call, transcripts.parse(text))
        return outcome

    async def _act(self, calls: list[ToolCall], text: str) -> Object | None:
        """Give every call a result. The first handoff or valid answer among them ends the talk."""
        journal, output, turn = self._journal, self._output, self._turn - 1
        outcome, problem, strands = None, None, []
        for index, call in enumerate(calls):
            key = f"t{turn}-{index}"
            result: Object = {"value": "Not used: an earlier call of this turn came first."}
            if call.name not in output.handoffs and call.name not in output.by_tool:
                if key not in journal.calls:
                    strands.append(partial(self._toolbox.call, journal, key, call))
                continue
            if outcome is None and call.name in output.handoffs:
                target = output.handoffs[call.name]
                message = call.arguments.get("message") if isinstance(call.arguments, dict) else None
                outcome = {"value": as_text(message or text).strip(), "extra": {"handoff_target": target}}
                result = {"value": f"Handed off to {target}."}
            elif outcome is None:
                try:
                    outcome = output.read(call.arguments, output.by_tool[call.name])
                    outcome, result = (
                        referred(outcome, f"m{turn}", calls[0].arguments),
                        {"value": "Accepted."},
                    )
                except InvalidInput as error:
                    problem, result = error, {"value": f"{error} Answer again.", "error": True}
            if key not in journal.calls:
                journal.keep(key, result)
        if strands:
            await journal.together(strands)
        if problem and not outcome:
            self._count_repair(problem)
        return outcome

    def _count_repair(self, problem: InvalidInput) -> None:
        self._repairs += self._turn > self._journal.visit.excused
        if self._repairs > MAX_REPAIRS:
            message = f"The answer was still invalid after {MAX_REPAIRS} repairs. {problem}"
            raise Failure("invalid_output", message, final=True)

    def _note(self, text: str) -> None:
        if (call := f"u{self._turn - 1}") not in self._journal.calls:
            self._journal.keep(call, {"value": text})
