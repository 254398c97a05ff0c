"""Which cells of some records differ between HubSpot and the copy."""

from collections import Counter, defaultdict

import pyarrow as pa
import pyarrow.compute as pc

from crmferry.catalog.schema import ID, UNPARSED, Table
from crmferry.catalog.values import read_unparsed


def differing_cells(table: Table, fresh: pa.Table, held: pa.Table) -> dict[int, list[str]]:
    """For each record in both, the columns of `table` that differ. Values that tick with the clock never do."""
    positions = pc.index_in(fresh[ID.name], held[ID.name].combine_chunks())
    both = pc.is_valid(positions)
    copies = Counter(held[ID.name].to_pylist())
    fresh, held = fresh.filter(both), held.take(positions.filter(both))
    ids = fresh[ID.name].to_pylist()
    differing: defaultdict[int, list[str]] = defaultdict(list)
    differing.update({id_: [ID.name] for id_ in ids if copies[id_] > 1})
    compared = [column for column in table.columns if not column.ticking and column != UNPARSED]
    for column in compared:
        new, old = fresh[column.name], held[column.name]
        if not new.equals(old):
            same = pc.coalesce(pc.equal(new, old), pc.and_(pc.is_null(new), pc.is_null(old)))
            for row in pc.indices_nonzero(pc.invert(same)).to_pylist():
                differing[ids[row]].append(column.name)
    if UNPARSED in table.columns:
        names = {column.property_name: column.name for column in compared}
        cells = zip(ids, fresh[UNPARSED.name].to_pylist(), held[UNPARSED.name].to_pylist(), strict=True)
        for id_, new, old in cells:
            if new != old:
                odd = {name for name, _ in read_unparsed(new).items() ^ read_unparsed(old).items()}
                for name in sorted(names[name] for name in odd & names.keys()):
                    if name not in differing[id_]:
                        differing[id_].append(name)
    return dict(differing)
