"""What an `Enforcer` asks, and how a call waits for the answer."""

import asyncio
import enum
import inspect
import json
import os
import threading
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from progent import _functions, _native
from progent._text import printable
from progent.exceptions import ProgentBlockedError, ProgentTerminatedError
from progent.logger import get_logger

# How often a call looks whether another call's question has been answered. Only a person is waited for.
_POLL_SECONDS = 0.01


class Answer(enum.Enum):
    """What an approver says. It may also give True, False, or a string, which is a no with words for the model."""

    ONCE = "once"
    # Yes, and what `Question.conversation` says.
    CONVERSATION = "conversation"
    NO = "no"

    def __bool__(self) -> bool:
        return self is not Answer.NO


@dataclass(frozen=True)
class Sighting:
    """Where a value in a call was first seen. `seen == "text"` is a warning, and `text` says it all in a sentence."""

    argument: str
    value: Any
    seen: Literal["user", "field", "text", "nowhere"]
    tool: str | None
    text: str


@dataclass(frozen=True)
class Question:
    """A call that is the person's to decide. Its fields hold text from a model; `str()` is safe for a terminal."""

    tool: str
    args: dict[str, Any]
    title: str
    detail: str
    reasons: list[str]
    origins: list[Sighting]
    # What `Answer.CONVERSATION` would allow, if it is on offer.
    conversation: str | None

    @property
    def warns(self) -> bool:
        """Whether a value is one that the person never wrote, and that has only stood inside running text."""
        return any(sighting.seen == "text" for sighting in self.origins)

    def __str__(self) -> str:
        lines = [self.title, *self.detail.rstrip("\n").split("\n"), *self.reasons, *(it.text for it in self.origins)]
        return "\n".join(map(printable, lines))


Reply: TypeAlias = Answer | bool | str | None
Approver: TypeAlias = Callable[[Question], Reply | Awaitable[Reply]]
# Gives each question, or None while it waits for its turn, and is sent the reply. It returns the arguments to run.
Steps: TypeAlias = Generator[Question | None, Reply, dict[str, Any]]


def _steps(call: _native.Authorization, tool: str, args: dict[str, Any]) -> Steps:
    with closing(call):
        while "permit" not in (state := json.loads(call.step())):
            if "refusal" in state:
                error = ProgentTerminatedError if state["verdict"] == "terminate" else ProgentBlockedError
                raise error(tool, args, f"{tool} is not allowed: {state['refusal']}")
            if "question" not in state:
                yield None
                continue
            origins = [Sighting(**sighting) for sighting in state["question"].pop("origins")]
            reply = yield Question(tool, args, origins=origins, **state["question"])
            # Only these are a yes. Other true values, such as the text "no", are not.
            choice = Answer.ONCE if reply is True else reply if isinstance(reply, Answer) else Answer.NO
            call.answer(choice.value, reply if isinstance(reply, str) else "")
        permitted: dict[str, Any] = state["permit"]
        return permitted


@dataclass(eq=False)
class _OpenQuestion:
    process: int


# The questions that the running code was called to answer. Its tasks and `asyncio.to_thread` inherit them.
_answering = ContextVar[tuple[_OpenQuestion, ...]]("answering", default=())


class Asker:
    """Takes calls through the gate, and puts their questions to an approver, one at a time."""

    def __init__(self, approver: Approver | None) -> None:
        self._approver: Approver = approver or (lambda _: False)
        # For each thread, how many of its calls are under way.
        self._under_way = Counter[int]()
        self._open: _OpenQuestion | None = None
        # A thread cannot be cancelled, so a plain approver may still be busy with a question that was withdrawn.
        self._approving = threading.RLock()

    def settle(self, call: _native.Authorization, tool: str, args: dict[str, Any]) -> dict[str, Any]:
        thread = threading.get_ident()
        reply = None
        self._under_way[thread] += 1
        try:
            with closing(_steps(call, tool, args)) as steps:
                while True:
                    if question := steps.send(reply):
                        with self._opening() as opened:
                            reply = self._ask(question, opened)
                    elif self._under_way[thread] > 1:
                        # The call that is ahead can go on only when this thread does.
                        why = "another question is open on this thread; use authorize_async, or ask from another thread"
                        raise ProgentBlockedError(tool, args, f"{tool} is not allowed: {why}")
                    else:
                        self._refuse_endless_wait(tool, args)
                        time.sleep(_POLL_SECONDS)
        except StopIteration as done:
            return dict(done.value)
        finally:
            self._under_way[thread] -= 1

    async def settle_async(self, call: _native.Authorization, tool: str, args: dict[str, Any]) -> dict[str, Any]:
        thread = threading.get_ident()
        reply = None
        self._under_way[thread] += 1
        try:
            with closing(_steps(call, tool, args)) as steps:
                while True:
                    if question := steps.send(reply):
                        with self._opening() as opened:
                            reply = await self._ask_async(question, opened)
                    else:
                        self._refuse_endless_wait(tool, args)
                        await asyncio.sleep(_POLL_SECONDS)
        except StopIteration as done:
            return dict(done.value)
        finally:
            self._under_way[thread] -= 1

    @contextmanager
    def _opening(self) -> Iterator[_OpenQuestion]:
        opened = self._open = _OpenQuestion(os.getpid())
        outer = _answering.get()
        _answering.set((*outer, opened))
        try:
            yield opened
        finally:
            self._open = None
            _answering.set(outer)

    def _refuse_endless_wait(self, tool: str, args: dict[str, Any]) -> None:
        opened = self._open
        if opened in _answering.get():
            raise ProgentBlockedError(tool, args, f"{tool} is not allowed: the approver's own calls cannot ask")
        if opened is not None and opened.process != os.getpid():
            raise ProgentBlockedError(tool, args, f"{tool} is not allowed: this process was forked during a question")

    def _call_approver(self, question: Question, opened: _OpenQuestion) -> Reply | Awaitable[Reply]:
        with self._approving:
            return self._approver(question) if self._open is opened else None

    def _ask(self, question: Question, opened: _OpenQuestion) -> Reply:
        try:
            reply = self._call_approver(question, opened)
            return asyncio.run(_awaited(reply)) if inspect.isawaitable(reply) else reply
        except Exception as error:  # noqa: BLE001 - a failure to ask is a no.
            return _failed(error)

    async def _ask_async(self, question: Question, opened: _OpenQuestion) -> Reply:
        try:
            if _functions.is_async(self._approver):
                reply = self._approver(question)
            else:
                # A plain function may wait on `input()`, which must not stop the event loop.
                reply = await asyncio.to_thread(self._call_approver, question, opened)
            return await reply if inspect.isawaitable(reply) else reply
        except Exception as error:  # noqa: BLE001 - a failure to ask is a no.
            return _failed(error)


async def _awaited(reply: Awaitable[Reply]) -> Reply:
    return await reply


def _failed(error: Exception) -> Reply:
    get_logger().error("The approver failed, which counts as a no.", exc_info=error)
    return f"(the approver failed with {type(error).__name__})"
