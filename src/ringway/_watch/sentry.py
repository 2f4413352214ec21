"""The sentry: a small process beside each rank, which speaks for it to the hub.

A thread could not do this. It would die with a rank that is killed, stop with one that is frozen,
and wait for the GIL. The sentry outlives all that, and can end the rank and what it has started.
"""

import asyncio
import os
import resource
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from ringway._core import firewall, settings
from ringway._core.handshake import Reception
from ringway._watch import endings, lines, pulse, speech, stacks, words
from ringway._watch import messages as m
from ringway._watch.hub import Hub
from ringway._watch.lines import Clock, Line
from ringway._watch.picture import Picture
from ringway._watch.process import Process

CONNECT_SECONDS = 10.0
ANSWER_SECONDS = 0.5  # For the agent, after which the GIL is taken to be held.
FLUSH_SECONDS = 0.7  # For a rank that is told to end now.
WITNESSES = 4


class Sentry:
    def __init__(self, brief: m.Brief, agent: Line) -> None:
        self._brief = brief
        self._rank = brief.rank
        self._picture = Picture(brief.cards)  # For names and hosts only.
        self._name = self._picture.name(brief.rank)
        self._hub_rank = min(brief.cards)
        self._terms = brief.cards[self._hub_rank].terms
        self._agent = agent
        self._hub: Line | None = None
        self._process = Process(brief.cards[brief.rank].pid, brief.mark)
        self._interval = pulse.interval(self._terms.silence)
        self._clock = Clock(self._interval)
        self._roused = asyncio.Event()  # The process may have ended.
        self._outcome: asyncio.Future[m.Verdict | None] = asyncio.Future()
        self._leaving: m.Leaving | None = None
        self._answers = self._words_read = 0
        self._heard_at = 0.0
        self._agent_gone = self._hub_finished = False

    async def run(self) -> None:
        hub = Hub(self._brief.cards) if self._rank == self._hub_rank else None
        self._receive(hub)
        if not settings.supervised():  # Otherwise the launcher ends what is left.
            self._process.note_family()
        async with asyncio.TaskGroup() as tasks:
            if hub:
                tasks.create_task(hub.run())
            chores = [tasks.create_task(self._hear_agent()), tasks.create_task(self._hear_hub())]
            verdict = await self._outcome
            if self._hub:
                tasks.create_task(self._hub.close())
            await self._conclude(verdict)
            for chore in chores:
                chore.cancel()
            await self._agent.close()
            # The hub may serve on, and must not keep whoever reads the rank's output waiting.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)

    def _receive(self, hub: Hub | None) -> None:
        loop = asyncio.get_running_loop()

        async def admit(rank: int, connection: socket.socket) -> None:
            assert hub is not None
            hub.admit(rank, await Line.over(connection))

        def on_link() -> None:  # On the reception's thread.
            while reception.links:
                (rank, purpose), link = reception.links.popitem()
                if hub and purpose == lines.JOIN:
                    asyncio.run_coroutine_threadsafe(admit(rank, link.socket), loop)
                else:
                    link.close()

        reception = Reception(lines.key(self._brief.cards[self._rank]), on_link)
        for fd in self._brief.listeners:
            reception.listen(socket.socket(fileno=fd))

    def _tell(self, message: m.Message) -> None:
        if self._hub:
            self._hub.send(message)

    def _decide(self, verdict: m.Verdict | None) -> None:
        if not self._outcome.done():
            self._outcome.set_result(verdict)

    async def _hear_agent(self) -> None:
        await self._clock.until(lambda: self._hub or self._outcome.done(), float("inf"))
        async for message in self._agent:
            if isinstance(message, m.State):
                self._leaving = message.leaving
                self._answers += message.stack is not None
            elif isinstance(message, m.Amendment):
                self._terms = replace(self._terms, report_only=message.terms.report_only)
            self._tell(message)
        self._agent_gone = True
        if self._process.pidfd is None:
            await self._clock.until(self._process.look, 1)
            self._roused.set()

    async def _hear_hub(self) -> None:
        try:
            target = (self._brief, self._hub_rank, lines.JOIN, CONNECT_SECONDS)
            self._hub = await Line.over(await asyncio.to_thread(lines.dial, *target))
        except OSError as error:
            text = f"{self._name} cannot reach {self._picture.name(self._hub_rank)}{error}"
            if (hub := self._brief.cards[self._hub_rank]).port:
                text += "\n" + firewall.advice(hub.host, hub.port)
            await self._rule(m.Verdict(text, [self._rank]), [self._rank])
            return
        self._heard_at = self._clock.now()
        async with asyncio.TaskGroup() as errands:
            errands.create_task(self._observe())
            errands.create_task(self._await_silence())
            async for message in self._hub:
                self._heard_at = self._clock.now()
                match message:
                    case m.Beat():
                        self._hub_finished = message.finished
                    case m.Survey():
                        errands.create_task(self._survey(message))
                    case m.Probe(ranks=peers):
                        errands.create_task(self._probe(peers))
                    case m.Say():
                        await _say(message)
                        self._tell(m.Say())
                    case m.Go() | m.Verdict(watched=False):
                        self._agent.send(message)
                    case m.Verdict():
                        self._decide(message)
                    case m.Over():
                        self._decide(None)
            others = [rank for rank in self._brief.cards if rank != self._hub_rank]
            await self._rule(words.vanished(self._picture, self._hub_rank), others)

    async def _rule(self, verdict: m.Verdict, alike: list[int]) -> None:
        """Decide without the hub, as the sentries of `alike` do too."""
        if self._outcome.done() or self._hub_finished or self._leaving:
            return self._decide(None)
        verdict.watched = not self._terms.report_only
        cards = self._brief.cards
        peers = [rank for rank in alike if cards[rank].audience == cards[self._rank].audience]
        if self._rank == min(peers):
            brief = self._rank != min(alike)
            text = verdict.text.partition("\n")[0] if brief else verdict.text
            await _say(m.Say(text, verdict))
        self._decide(verdict)

    async def _await_silence(self) -> None:
        """If the hub falls silent, call a few other hosts to learn which side is cut off."""
        cards, silence = self._brief.cards, self._terms.silence
        own = cards[self._rank].leader
        witnesses = sorted({card.leader for card in cards.values()} - {own, self._hub_rank})
        del witnesses[WITNESSES:]
        while True:
            await asyncio.sleep(self._interval)
            if (suspected := self._clock.now()) - self._heard_at > (pulse.LOST - 0.2) * silence:
                probing = asyncio.ensure_future(
                    lines.unanswered(self._brief, witnesses, silence / 6)
                )
                await self._clock.until(lambda: self._heard_at > suspected, 0.25 * silence)
                unreached = await probing
                if self._heard_at < suspected:
                    break

        on = self._picture.on_hosts
        lost = [self._hub_rank] if own == self._hub_rank else on([self._hub_rank, *unreached])
        here = [rank for rank in on([own]) if rank not in lost] or [self._rank]
        heard = on([leader for leader in witnesses if leader not in unreached])
        await self._rule(words.unreachable(self._picture, lost, here, heard), here + heard)

    async def _probe(self, peers: list[int]) -> None:
        self._tell(m.Probe(await lines.unanswered(self._brief, peers, 0.3 * self._terms.silence)))

    async def _survey(self, survey: m.Survey) -> None:
        before, process = self._answers, self._process
        self._agent.send(survey)

        def mute() -> bool:
            return process.ended or process.frozen or bool(self._leaving and self._leaving.final)

        await self._clock.until(lambda: self._answers > before or mute(), ANSWER_SECONDS)
        if self._answers > before or process.ended:  # Then `_observe` answers.
            return
        if not mute():
            process.send_signal(m.DUMP_SIGNAL)
            await asyncio.sleep(0.1)
        self._tell(m.State(stack=stacks.of_dump(self._last_words())))

    def _last_words(self) -> str:
        """What faulthandler has written since the last look."""
        written = os.pread(self._brief.last_words, 1 << 20, self._words_read)
        self._words_read += len(written)
        return written.decode(errors="replace")

    async def _observe(self) -> None:
        """Watch the process until it ends, and beat for it meanwhile."""
        loop, process, brief = asyncio.get_running_loop(), self._process, self._brief
        if process.pidfd is not None:
            loop.add_reader(process.pidfd, self._roused.set)
        loop.add_reader(brief.bell, self._on_bell)
        while not process.ended:
            self._tell(m.Beat(process.frozen))
            await lines.briefly(self._roused.wait(), self._interval)
            self._roused.clear()
            process.look()
            if brief.launcher not in (None, process.parent) and not self._leaving:
                text = f"the launcher of {self._name} is gone"
                self._tell(m.Failed(m.Verdict(text, [], grace=1.0)))
                brief.launcher = None
        if process.pidfd is not None:
            loop.remove_reader(process.pidfd)

        await self._clock.until(lambda: self._agent_gone, 0.1)  # Its last lines come first.
        for message in endings.report(
            brief, self._name, process, self._leaving, self._last_words()
        ):
            self._tell(message)
        if self._leaving and (self._leaving.stays or (self._leaving.final and not process.code)):
            self._decide(None)
        while True:
            await asyncio.sleep(self._interval)
            self._tell(m.Beat())

    def _on_bell(self) -> None:
        if os.read(self._brief.bell, 1 << 16):
            self._tell(m.StacksWanted())
        else:
            asyncio.get_running_loop().remove_reader(self._brief.bell)

    async def _conclude(self, verdict: m.Verdict | None) -> None:
        process, leaving = self._process, self._leaving
        spared = leaving and leaving.stays and not (verdict and self._rank in verdict.culprits)
        if verdict and not spared:
            self._agent.send(verdict)
        if not verdict or spared or not verdict.watched:
            self._agent.send(m.Over())
            return

        def ended() -> bool:
            return process.look() or process.frozen

        own = self._brief.cards[self._rank].terms.grace
        grace = min(own, 0.5 if leaving and leaving.final else verdict.grace or own)
        if not settings.supervised():
            process.note_family()
        if not await self._clock.until(ended, grace):
            self._agent.send(m.End())
            await self._clock.until(ended, FLUSH_SECONDS)
        process.send_signal(signal.SIGKILL)
        if not settings.supervised():
            await asyncio.to_thread(process.end_family)


async def _say(said: m.Say) -> None:
    """A full stderr must not hold up the end of the job."""
    await asyncio.wait([asyncio.ensure_future(asyncio.to_thread(speech.say, said))], timeout=0.4)


async def _main(connection: socket.socket) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(256))
    agent = await Line.over(connection)
    async for brief in agent:
        assert isinstance(brief, m.Brief)
        await Sentry(brief, agent).run()
        os._exit(0)  # Without waiting for a probe, or for a full stderr.


if __name__ == "__main__":
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    asyncio.run(_main(socket.socket(fileno=int(sys.argv[1]))))
