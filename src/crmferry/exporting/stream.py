"""`crmferry.read`: a table's records as a stream of Arrow batches."""

import asyncio
import weakref
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any

import pyarrow as pa

from crmferry import tasks
from crmferry.errors import IncompleteError
from crmferry.exporting.layout import ExportLayout
from crmferry.exporting.plan import make_plan
from crmferry.exporting.rows import read_rows
from crmferry.options.export import ReadOptions
from crmferry.runtime import Job
from crmferry.session import Session


def open_reader(
    session: Session, options: ReadOptions, start: Callable[[Coroutine[Any, Any, None]], Job[None]]
) -> pa.RecordBatchReader:
    """Mistakes in the options are raised here. Records are then read only a little ahead of the caller."""
    schema: Future[pa.Schema] = Future()
    wanted: asyncio.Queue[Future[pa.Table]] = asyncio.Queue()

    async def produce() -> None:
        async with session.catalog(options) as catalog:
            plan = await make_plan(catalog, options)
            layout = ExportLayout(plan, for_people=False)
            schema.set_result(layout.schema)

            async def deliver(rows: pa.Table) -> None:
                laid_out = await tasks.off_loop(layout.apply, rows)
                (await wanted.get()).set_result(laid_out.table)

            read = await read_rows(catalog, plan, deliver)
            if read.needs_attention:  # a stream has no summary to say so
                raise IncompleteError(f"Only a part of {plan.table.name} could be read. {read.reason}")

    def batches() -> Iterator[pa.RecordBatch]:
        while True:
            rows: Future[pa.Table] = Future()
            job.call(partial(wanted.put_nowait, rows))
            job.wait(rows)
            if not rows.done():
                return job.result()
            yield from rows.result().to_batches()

    job = start(produce())
    job.wait(schema)
    if not schema.done():
        job.result()
    stream = batches()
    weakref.finalize(stream, job.cancel)  # a reader that is dropped early stops its calls
    return pa.RecordBatchReader.from_batches(schema.result(), stream)
