"""The duties of a `Store`, as tests."""

import asyncio
from itertools import product

from waypost.log.store import Query
from waypost.testing.trial import Log, Trial, expect, trial
from waypost.values import encode

_AWKWARD = encode({"z": "\x00 \ud800 é 😀 ' \" \\ % \n \u2028", "a": [2**200, 1.0, 1e-7], "": None})


class StoreConformance:
    """Subclass this in a pytest module, with a fixture `store` that returns a store, not yet opened.

        class TestMyStore(StoreConformance):
            @pytest.fixture
            def store(self):
                return MyStore()

    The store may hold other runs, but no worker may be using it.
    """

    exact_listings = True
    """Set this to False for a store without transactions, whose listings may name too much."""

    @trial
    async def test_reads_give_any_range_in_order(self, t: Trial) -> None:
        log = await t.log().grow(12)
        for start, limit in product((0, 1, 9, 11, 12, 50), (None, 1, 3, 50)):
            wanted = log.bodies[start:][:limit]
            expect(await t.store.read(log.name, start, limit), wanted, f"read({start}, {limit})")
        (await t.store.read(log.name)).clear()
        await log.check("A reader cannot change the log.")
        await t.log().check("A missing log reads as empty.")

    @trial
    async def test_bodies_come_back_byte_for_byte(self, t: Trial) -> None:
        log = t.log()
        for body in _AWKWARD, b"0", b"null", encode("é" * 2**21):
            await log.add(body)
            await t.store.put(f"{log.name}/snapshot", body)
            expect(await t.store.get(f"{log.name}/snapshot"), body, "A blob is kept exactly.")
        await log.check("Commits are kept exactly.")

    @trial
    async def test_a_taken_position_is_refused(self, t: Trial) -> None:
        log = await t.log().grow(3)
        for position in range(3):
            expect(await log.offer(position), False, "A taken position is refused.")
        await log.check("A refused append changes nothing.")

    @trial
    async def test_another_origin_is_refused(self, t: Trial) -> None:
        log, stranger, missing = await t.log("a").grow(2), t.log("a"), t.log()
        for position in 0, 2:
            expect(await stranger.offer(position), False, "Another origin is refused.")
        expect(await missing.offer(1), False, "Only position 0 creates a log.")
        await log.add()
        await log.check("A refused append changes nothing.")
        await missing.check("A refused append creates nothing.")

    @trial
    async def test_ids_differ_by_case_kind_and_ending(self, t: Trial) -> None:
        endings = ["a", "A", "a.", "a..b", "a_b", "a-b", "aXb", "a.json", "a0", "z" * (128 - len(t.prefix))]
        logs = [t.log(ending) for ending in endings] + [t.log("a", kind="sessions")]
        for log in logs:
            await log.add()
            await t.store.put(f"{log.name}/lease-0f", log.bodies[0])
        for gone in logs[0], logs[4]:
            await gone.delete()
        for log in logs:
            await log.check("Each name is a log of its own.")
            wanted = log.bodies[0] if log.bodies else None
            expect(await t.store.get(f"{log.name}/lease-0f"), wanted, "Each log has blobs of its own.")

    @trial
    async def test_one_of_racing_creators_wins(self, t: Trial) -> None:
        for attempt in range(4):
            rivals = [t.log(f"r{attempt}") for _ in range(8)]
            winner = await _race(rivals, 0)
            for loser in rivals:
                if loser is not winner:
                    expect(await loser.offer(1), False, "The winner's origin stands.")
            await winner.add()
            await winner.check("The winner goes on.")

    @trial
    async def test_one_of_racing_appends_wins(self, t: Trial) -> None:
        log = await t.log().add(status="running")
        for position in range(1, 6):
            await _race([log] * 8, position)
            await log.check("The log holds the winner's body.")
            if t.exact:
                (listing,) = await t.listed(Query(workflow=t.workflow))
                expect(listing.summary, log.bodies[-1], "The listing is the winner's.")

    @trial
    async def test_concurrent_logs_do_not_mix(self, t: Trial) -> None:
        async def write(log: Log) -> None:
            for position in range(3):
                await log.add()
                expect(await log.offer(position), False, "Each writer gets its own verdict.")
            await log.check("Each log holds its own commits.")

        await asyncio.gather(*(write(t.log()) for _ in range(20)))

    @trial
    async def test_a_cancelled_append_harms_no_other(self, t: Trial) -> None:
        logs = [await t.log().add() for _ in range(6)]
        tasks = [asyncio.ensure_future(log.add()) for log in logs]
        await asyncio.sleep(0)
        for task in tasks[::2]:
            task.cancel()
        await asyncio.wait_for(asyncio.gather(*tasks[1::2]), 60)
        await asyncio.wait(tasks)
        for log in logs[1::2]:
            await log.check("The other appends land.")

    @trial
    async def test_blobs_are_replaced_whole(self, t: Trial) -> None:
        log = await t.log().add()
        name, bodies = f"{log.name}/lease-0f", [encode(str(digit) * 20_000 * digit) for digit in range(1, 7)]
        expect(await t.store.get(name), None, "A missing blob is None.")
        for body in bodies[1], bodies[0]:
            await t.store.put(name, body)
            expect(await t.store.get(name), body, "A put replaces the blob.")

        async def put_and_get(body: bytes) -> None:
            await t.store.put(name, body)
            expect(await t.store.get(name) in bodies, True, "A reader sees one whole blob.")

        await asyncio.gather(*map(put_and_get, bodies))
        await log.check("Blobs are not commits.")

    @trial
    async def test_a_blob_needs_no_log(self, t: Trial) -> None:
        name = "trials/blob"  # Nothing deletes such a blob, so every trial uses the same one.
        await t.store.put(name, encode(t.prefix))
        expect(await t.store.get(name) is None, False, "A blob needs no log.")
        expect("blob" in await t.store.names("trials"), False, "Blobs are not logs.")

    @trial
    async def test_names_are_sorted_ids_of_one_kind(self, t: Trial) -> None:
        logs = [await t.log(ending, kind="sessions").add() for ending in ("b", "a-1", "B", "a", "a_", "a.1")]
        await t.log(kind="session").add()
        await t.log(kind="sessionsx").add()
        found = [name for name in await t.store.names("sessions") if name.startswith(t.prefix)]
        expect(found, sorted(log.id for log in logs), "Names are the ids of one kind, sorted.")

    @trial
    async def test_delete_removes_commits_blobs_and_listing(self, t: Trial) -> None:
        log, kept = [await t.log().add(due=1, asks=True) for _ in range(2)]
        await log.grow(2)
        await t.store.put(f"{log.name}/snapshot", b"1")
        for _ in range(2):
            await log.delete()
        await log.check("A deleted log is gone.")
        expect(await t.store.read(log.name, 1), [], "All of a deleted log is gone.")
        expect(await t.store.get(f"{log.name}/snapshot"), None, "Its blobs are gone.")
        for query in Query(), Query(workflow=t.workflow), Query(due_by=1), Query(asks=True):
            await t.check_listed(query, [kept], "Its listing is gone, and no other.")

    @trial
    async def test_a_stale_writer_cannot_revive_or_touch_a_log(self, t: Trial) -> None:
        old = await t.log("a").grow(2)
        await old.delete()
        for position in 1, 2:
            expect(await old.offer(position), False, "A deleted log takes no append.")
        await old.check("A deleted log stays gone.")
        new = await t.log("a").add(due=1)
        await t.store.put(f"{new.name}/lease-0f", b"1")
        for position in 1, 2:
            expect(await old.offer(position, status="failed"), False, "The old origin is refused.")
            await new.add()
        await old.delete()
        await new.check("The new log is untouched.")
        expect(await t.store.get(f"{new.name}/lease-0f"), b"1", "The new log's blobs are untouched.")
        for query in Query(due_by=1), Query(workflow=t.workflow):
            await t.check_listed(query, [new], "The new log's listing is untouched.")

    @trial
    async def test_readers_see_all_or_none_of_a_log_being_deleted(self, t: Trial) -> None:
        log = await t.log().grow(12)
        whole, deleting = log.bodies, asyncio.ensure_future(log.delete())
        while not deleting.done():
            expect(await t.store.read(log.name) in (whole, []), True, "A reader sees all or none.")
            await asyncio.sleep(0)
        await deleting

    @trial
    async def test_an_append_racing_a_delete_leaves_nothing(self, t: Trial) -> None:
        for _ in range(4):
            old = await t.log().add(status="completed")
            await asyncio.gather(old.offer(1, due=1), old.delete(), old.offer(1, due=1))
            await old.check("The log is gone.")
            new = await t.log(old.id.removeprefix(t.prefix)).add()
            await new.check("A new log of that name inherits nothing.")
        await t.check_listed(Query(due_by=1), [], "No listing outlives its log.")

    @trial
    async def test_a_listing_follows_its_log(self, t: Trial) -> None:
        log, everything = t.log(summary=_AWKWARD), Query(workflow=t.workflow)
        for status, due, asks in ("running", 0, False), ("waiting", t.now, True), ("completed", None, False):
            await log.add(status=status, due=due, asks=asks)
            await log.add()
            await t.check_listed(everything, [log], "The latest listing stands until it is replaced.")
            await t.check_listed(Query(due_by=t.now), [log] * (due is not None), "Due follows the listing.")
            await t.check_listed(Query(asks=True), [log] * asks, "The inbox follows the listing.")
        await t.check_listed(Query(status="running"), [], "An earlier status is forgotten.")

    @trial
    async def test_a_refused_append_keeps_the_listing(self, t: Trial) -> None:
        log = await t.log().add(due=0)
        await log.add(due=5, asks=True)
        for position in 0, 1:
            await log.offer(position, status="completed", due=None, asks=False)
        for query in Query(due_by=5), Query(asks=True), Query(workflow=t.workflow):
            await t.check_listed(query, [log], "A refused append's listing does not replace the run's.")

    @trial
    async def test_listings_are_filtered_and_paged_newest_first(self, t: Trial) -> None:
        workflows, statuses = (t.workflow, t.workflow[::-1] + "0"), ("waiting", "failed")
        logs = [
            await t.log(f"-{9 - number}", workflow=workflow).add(status=status, asks=asks)
            for number, (workflow, status, asks) in enumerate(product(workflows, statuses, (False, True)))
        ]
        for workflow, status, asks in product((None, t.workflow), (None, "waiting"), (False, True)):
            wanted = [
                log
                for log in reversed(logs)
                if workflow in (None, log.listing.workflow)
                and status in (None, log.listing.status)
                and log.listing.asks >= asks
            ]
            query = Query(status=status, workflow=workflow, asks=asks, limit=3)
            await t.check_listed(query, wanted, f"{query} gives its matches, newest first.")

    @trial
    async def test_paging_loses_no_run_of_the_same_microsecond(self, t: Trial) -> None:
        logs = [
            await t.log(ending, created=t.now).add(status="failed") for ending in ("b", "A", "a", "a-", "a0")
        ]
        found = await t.listed(Query(workflow=t.workflow, limit=2))
        expect(sorted(found), sorted(log.listing for log in logs), "Each run is on exactly one page.")

    @trial
    async def test_filters_are_matched_literally(self, t: Trial) -> None:
        await t.log().add(status="running")
        for text in "%", "runn_ng", "run", "' OR ''='", "../running", "\x00", "\ud800":
            await t.check_listed(Query(status=text), [], "A status is matched literally.")

    @trial
    async def test_due_runs_come_soonest_first(self, t: Trial) -> None:
        dues = {"e": 0, "d": 9, "B": 10, "a": 10, "c": 10, "b": t.now, "f": t.now + 1, "g": None}
        logs = {ending: await t.log(ending).add(due=dues[ending]) for ending in sorted(dues, reverse=True)}
        for due_by, endings in (0, "e"), (10, "edBac"), (t.now, "edBacb"):
            wanted = [logs[ending] for ending in endings]
            await t.check_listed(Query(due_by=due_by, limit=2), wanted, "Due runs ascend by (due, run).")

    @trial
    async def test_changed_names_logs_that_grew_or_went(self, t: Trial) -> None:
        same, grown, gone = logs = [await t.log().grow(2) for _ in range(3)]
        known = {log.name: (log.origin, 2) for log in logs}
        expect(await t.store.changed({}), [], "Nothing known, nothing changed.")
        expect(await t.store.changed(known), [], "An untouched log has not changed.")
        await t.store.put(f"{same.name}/lease-0f", b"1")
        await grown.add()
        await gone.delete()
        expect(sorted(await t.store.changed(known)), [grown.name, gone.name], "Grown or gone is changed.")

    @trial
    async def test_wake_ups_name_logs_and_can_be_stopped(self, t: Trial) -> None:
        woken: list[str] = []
        stop = t.store.listen(woken.append)
        heard = await t.log().add(due=1)
        await asyncio.sleep(0.05)
        stop()
        await t.log().add(due=1)
        await asyncio.sleep(0.05)
        strays = [name for name in woken if t.prefix in name and name != heard.name]
        expect(strays, [], "A wake-up names the log, and none comes after stopping.")

    @trial
    async def test_everything_outlives_closing(self, t: Trial) -> None:
        await t.store.open()
        log = await t.log().add(due=1)
        await t.store.put(f"{log.name}/lease-0f", b"1")
        await t.store.close()
        await t.store.open()
        await log.add()
        await log.check("Commits outlive closing.")
        expect(await t.store.get(f"{log.name}/lease-0f"), b"1", "Blobs outlive closing.")
        await t.check_listed(Query(due_by=1), [log], "Listings outlive closing.")


async def _race(rivals: list[Log], position: int) -> Log:
    """Have all append at once until something lands, as callers do, and return whose body it is."""
    store, name, bodies = rivals[0].store, rivals[0].name, [rival.body() for rival in rivals]
    for _ in range(5):
        offers = (
            rival.offer(position, body, summary=body) for rival, body in zip(rivals, bodies, strict=True)
        )
        told = [body for body, won in zip(bodies, await asyncio.gather(*offers), strict=True) if won]
        landed = await store.read(name, position)
        if told:
            expect(told, landed, "At most one racing writer is told True, and the body is that writer's.")
        if landed:
            winner = rivals[bodies.index(landed[0])]
            winner.bodies.append(landed[0])
            return winner
    raise AssertionError("One of the racing appends lands.")
