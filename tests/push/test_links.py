from tests.support.pushing import STAMP, counts, people, writes


def links_of(world, type_name, id_):
    return {(link[2], link[5]) for link in world.account.links(type_name) if link[0] == id_}


def test_links_are_added_and_existing_ones_stay_as_they_are(any_world):
    world, account = any_world, any_world.account
    a, b = (account.create("companies", {"domain": f"{name}.example"}) for name in "ab")
    contact = account.create("contacts", people(1)[0])
    for label in ("Billing", "Sponsor"):
        account.add_label("contacts", "companies", label)
    account.link("contacts", contact, "companies", a, label="Billing")
    account.link("contacts", contact, "companies", a, primary=True)
    before, rows = links_of(world, "contacts", contact), people(1, firm="a.example; B.example")

    assert counts(world.push("contacts", rows, link="companies.domain=firm:sponsor")) == {"updated": 1}
    assert links_of(world, "contacts", contact) == before | {(a, "Sponsor"), (b, None), (b, "Sponsor")}
    with world.watching() as calls:
        assert counts(world.push("contacts", rows, link="companies.domain=firm:Sponsor")) == {"unchanged": 1}
        assert (
            "primary"
            in world.push("contacts", rows, link="companies.domain=firm:Primary").problems[0].message
        )
    assert not writes(calls)

    assert world.undo().unlinked == 2
    assert links_of(world, "contacts", contact) == before


def test_a_missing_or_ambiguous_target_rejects_the_row_unless_it_may_be_skipped(any_world):
    world = any_world
    twins = [world.account.create("companies", {"domain": "twin.example"}) for _ in range(2)]
    rows = [
        {"email": "a@example.com", "firm": "none.example"},
        {"email": "b@example.com", "firm": "twin.example"},
    ]
    missing, ambiguous = world.push("contacts", rows, link="companies.domain=firm").problems
    assert ("none.example" in missing.message, all(str(id_) in ambiguous.message for id_ in twins)) == (
        True,
        True,
    )
    assert not world.account.ids("contacts")
    summary = world.push("contacts", rows, link="companies.domain=firm", missing_link="skip")
    assert (summary.created, "Not linked" in summary.examples[0].message) == (2, True)
    assert "2 rows" in summary.warnings[0]


def test_equal_notes_for_different_people_each_get_their_own_id_in_few_calls(any_world):
    world = any_world
    contacts = [world.account.create("contacts", row) for row in people(150)]
    deal = world.account.create("deals", {"dealname": "A"})
    rows = [
        {"hs_timestamp": STAMP, "hs_note_body": "Invited", "who": row["email"], "deal": deal}
        for row in people(150)
    ]
    options = {"mode": "insert", "link": ["contacts.email=who", "deals.id=deal"]}
    with world.watching() as calls:
        summary = world.push("notes", rows, **options)
    assert (summary.created, len(writes(calls))) == (150, 2)
    for example in summary.examples:
        assert links_of(world, "notes", example.id) == {(contacts[example.row - 1], None), (deal, None)}
    assert counts(world.push("notes", rows[::-1], **options)) == {"unchanged": 150}
