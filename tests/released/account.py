"""The account that the released files are copies of. It is built by hand, so that no seed decides any of it."""

from pathlib import Path

SETTINGS = {"contacts": 0, "others": False, "portal_id": 42}
KEY = "pat-na1-00000000-0000-4000-8000-000000000000"
BUILT_AT = 1_798_970_400.0
FORM = "0f0f0f0f-0000-4000-8000-000000000001"
TABLES = "contact*,compan*,owners,form_submissions,property_history"
CHOICES = {"exclude_columns": "contacts.phone", "bigint": "companies.staff", "history": "contacts.city"}
JOB = '[jobs.new]\ncommand = "export"\ntable = "contacts"\nfile = "new.csv"\nmodified-since = "${last_success}"\n'
ARCHIVE = Path(__file__).with_name("0.1.0.tar.xz")

_STAMPS = {"createdAt": "2026-01-01T00:00:00Z", "updatedAt": "2026-01-01T00:00:00Z"}
_SYSTEM = ("hs_object_id", "createdate", "lastmodifieddate", "hs_lastmodifieddate", "hs_merged_object_ids")
_PROPERTIES = {
    "contacts": {"email": "string", "phone": "string", "city": "string", "born": "date", "score": "number"},
    "companies": {"name": "string", "staff": "number"},
}


def build(world, *, wide=False):
    """A `wide` account has more company properties than Postgres keeps in one table."""
    account = world.account
    world.clock.now = BUILT_AT
    for type_name, properties in _PROPERTIES.items():
        for name in {each["name"] for each in account.properties(type_name)}.difference(_SYSTEM):
            account.remove_property(type_name, name)
        for name, type_ in properties.items():
            account.add_property(type_name, name, type_)
    for number in range(510 if wide else 0):
        account.add_property("companies", f"p{number}")
    owner = {"id": "41", "type": "PERSON", "email": "ada@example.com", "firstName": "Ada", "lastName": "Lo"}
    account.owners[:] = [owner | {"archived": False} | _STAMPS]
    account.forms[:] = [{"id": FORM, "name": "Contact", "formType": "hubspot", "archived": False} | _STAMPS]

    for id_ in (101, 102):
        extra = {"p0": "first", "p509": "last"} if wide else {}
        account.create("companies", {"name": f"Firm {id_}", "staff": "12"} | extra, id=id_)
    for id_, score in enumerate(("1.5", "high", "", "4", "5"), 1):
        values = {"email": f"c{id_}@example.com", "phone": "555", "city": "Oslo", "born": "1990-02-03"}
        account.create("contacts", values | {"score": score}, id=id_)
        account.link("contacts", id_, "companies", 101, primary=True)
    account.submissions.add(FORM, {"email": "c1@example.com", "message": "Hello"})
    world.wait(2 * 3600)


STAMP = "2026-12-01T10:00:00Z"
PUSHES = [
    (
        "contacts",
        [
            {"email": "c2@example.com", "city": "Tromsø", "firm": 102},
            {"email": "new@example.com", "city": "Bodø", "firm": 102},
            {"email": "lost@example.com", "city": "Bodø", "firm": 999},
        ],
        {"link": "companies.hs_object_id=firm"},
    ),
    ("notes", [{"hs_timestamp": STAMP, "hs_note_body": "No key"}], {"mode": "insert"}),
    (
        "notes",
        [{"hs_timestamp": STAMP, "hs_note_body": "Keyed", "ref": "A"}],
        {"source_key": "ref", "new_journal": True},
    ),
    ("notes", [{"hs_timestamp": STAMP, "hs_note_body": "In doubt"}], {"mode": "insert"}),
]
"""They are an hour apart, and the answer to the last was lost."""


def pushed_at(number):
    return BUILT_AT + (3 + number) * 3600


def edit(world):
    """What happened between the release's two syncs."""
    world.clock.now = BUILT_AT + 3 * 3600
    world.account.update("contacts", 1, {"city": "Bergen"})
    world.account.archive("contacts", 5)
    world.wait(2 * 3600)
