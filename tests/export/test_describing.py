import json
from pathlib import Path

import docx
import pytest

import crmferry


def test_describe_lists_tables_with_their_scopes_and_a_tables_columns(make_world, cli):
    world = make_world(contacts=5)
    tables = json.loads(cli("describe", "--json")[1])["tables"]
    assert (tables["deals"]["readable"], tables["carts"]["readable"]) == (True, False)
    assert tables["emails"]["scopes"] == ["crm.objects.contacts.read", "sales-email-read"]

    world.account.add_property("deals", "code", label="Our code", unique=True)
    columns = {column.name: column for column in crmferry.describe("Deal").tables["deals"].columns}
    assert (columns["code"].label, columns["code"].traits) == ("Our code", ["unique"])
    assert columns["score_formula"].traits == ["computed", "read-only"]
    assert columns["dealstage"].options["closedwon"] == "Closed Won"
    assert "Our code" in cli("describe", "deals")[1]
    with pytest.raises(crmferry.ScopeError):
        crmferry.describe("carts")


def test_the_dictionary_says_the_same_in_word_and_in_markdown(make_world):
    world = make_world(contacts=5)
    label = "<b>|[x](http://y)\x00 *bold*"
    world.account.add_property("deals", "tricky", label=label)
    for name in ("out.docx", "out.md"):
        assert "deal_associations" in crmferry.docs(name, tables="deal*").tables
    cells = {
        cell.text for table in docx.Document("out.docx").tables for row in table.rows for cell in row.cells
    }
    markdown = Path("out.md").read_text()
    for expected in ("amount", "Closed Won", "Primary", "crm.objects.deals.read"):
        assert expected in cells
        assert f"| {expected} |" in markdown
    assert label.replace("\x00", " ") in cells
    assert r"| \<b\>\|\[x\](http://y) \*bold\* |" in markdown
