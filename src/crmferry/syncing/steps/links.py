"""Reads links: for ranges of records, and for the records that are queued."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from datetime import timedelta

from crmferry import tasks
from crmferry.catalog.schema import ID
from crmferry.destinations.base import Among
from crmferry.hubspot.associations import BATCH
from crmferry.hubspot.types import ObjectType
from crmferry.reading import spans
from crmferry.reading.links import LinkPage, possible_targets, read_links
from crmferry.reading.spans import EVERYTHING, Span
from crmferry.syncing.copy.links import Links, LinksRead
from crmferry.syncing.copy.records import in_spans
from crmferry.syncing.run import Run

_RECHECK_PAIRS = timedelta(days=1)
_ROUND = 50 * BATCH


async def targets(run: Run, table: Links, also: Collection[str] = ()) -> list[ObjectType]:
    """The types worth asking for this table's links, and those named in `also` if they can be read."""
    source, known = table.source.type, run.store.state.copy

    async def can_link(target: ObjectType) -> bool:
        if (declared := source.declares_link(target)) is not None:
            return declared
        pair = " ".join(sorted((source.id, target.id)))
        refused_at = known.unlinkable.get(pair)
        if pair in known.linkable or (refused_at and run.started - refused_at < _RECHECK_PAIRS):
            return pair in known.linkable
        if linkable := await run.catalog.can_link(source, target):
            known.linkable.add(pair)
        else:
            known.unlinkable[pair] = run.started
        return linkable

    possible = await possible_targets(run.catalog)
    linkable = await tasks.gather(map(can_link, possible))
    chosen = {target for target, yes in zip(possible, linkable, strict=True) if yes}
    return [each for each in await run.catalog.offered_types() if each in chosen or each.table in also]


async def _read(run: Run, table: Links, wanted: Iterable[tuple[ObjectType, Sequence[int]]]) -> LinkPage:
    page = await read_links(run.client, table.source.type, wanted)
    for target, unread in page.unread.items():
        table.state.unread_links[target] = unread.id
        if target not in table.unread:
            table.unread.add(target)
            run.fall_short(table.name, f"The links to {target} were not all read. {unread.reason}")
    return page


async def scan_links(
    run: Run, table: Links, ranges: Iterable[Span], emit: Callable[[Span, LinkPage], Awaitable[None]]
) -> None:
    """Read the links of the records that the copy holds in these ranges."""
    pieces: list[tuple[Span, Sequence[int]]] = []
    for span in ranges:
        ids = await run.writer.ask(table.source.ids, in_spans([span]))
        cuts = spans.cut(span, ids[BATCH - 1 : -1 : BATCH])
        pieces += ((piece, ids[at * BATCH : (at + 1) * BATCH]) for at, piece in enumerate(cuts))
    run.progress.expect(table.name, sum(len(ids) for _, ids in pieces))

    async def read(piece: tuple[Span, Sequence[int]]) -> None:
        span, ids = piece
        linked, to_tables = await run.writer.ask(table.held_ends, span)
        asked = sorted(linked.union(ids))
        types = await targets(run, table, to_tables) if asked else []
        batches = list(tasks.chunks(asked, BATCH))
        await emit(span, await _read(run, table, ((each, batch) for batch in batches for each in types)))
        run.progress.advance(table.name, len(ids))

    await tasks.for_each(pieces, read, run.client.connections // 2)


async def load_links(run: Run, table: Links) -> None:
    """Read the links of the ranges that the table is owed, and of all once HubSpot gives what it had refused."""
    state, readable = table.state, await run.catalog.offered_types() if table.state.unread_links else []
    wanted = [
        (each, [state.unread_links[each.table]]) for each in readable if each.table in state.unread_links
    ]
    refused = (await _read(run, table, wanted)).unread
    if mended := {each.table for each, _ in wanted} - refused.keys():
        state.owed = [EVERYTHING]
        state.unread_links = {
            target: id_ for target, id_ in state.unread_links.items() if target not in mended
        }

    async def emit(span: Span, page: LinkPage) -> None:
        await run.writer.put(table.apply, LinksRead(page, tell_other_ends=False))
        table.state.mark_read(span, run.started)

    await scan_links(run, table, list(table.state.owed), emit)


async def reread_due_links(run: Run) -> None:
    """Work off every links table's queue, and then what that has queued at the links' other ends."""
    busy = True

    async def reread(table: Links) -> None:
        nonlocal busy
        if due := await run.writer.ask(run.store.due, table.name, _ROUND):
            busy = True
            await _reread(run, table, due)

    while busy:
        busy = False
        await run.writer.commit()
        await run.for_each(run.links, reread)


async def _reread(run: Run, table: Links, due: list[tuple[int, str]]) -> None:
    by_id: defaultdict[int, set[str]] = defaultdict(set)
    for id_, to_table in due:
        by_id[id_].add(to_table)
    # The links of a record that the copy does not hold are not its business.
    held = set(await run.writer.ask(table.source.ids, Among(ID, by_id)))
    usual = set(await targets(run, table)) if any("" in by_id[id_] for id_ in held) else set()
    readable = await run.catalog.offered_types()

    def is_due(id_: int, target: ObjectType) -> bool:
        to_tables = by_id[id_]
        return id_ in held and (target.table in to_tables or ("" in to_tables and target in usual))

    async def read(ids: Sequence[int]) -> None:
        wanted = [(target, [id_ for id_ in ids if is_due(id_, target)]) for target in readable]
        answered = [(id_, to_table) for id_ in ids for to_table in by_id[id_]]
        await run.writer.put(table.apply, LinksRead(await _read(run, table, wanted), answered))

    await tasks.for_each(tasks.chunks(list(by_id), BATCH), read, run.client.connections // 2)
