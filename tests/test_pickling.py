"""Errors and summaries cross between processes, as they must in a process pool or an orchestrator."""

import dataclasses
import inspect
import pickle
import pkgutil
from datetime import UTC, datetime
from importlib import import_module

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import crmferry
from crmferry import errors, summaries

ARGUMENTS = {
    "message": "It went wrong.",
    "status": 400,
    "body": {"category": "VALIDATION_ERROR"},
    "scopes": ["forms"],
    "readers": {},
    "likely": None,
    "resets_at": datetime(2027, 1, 4, tzinfo=UTC),
}
SUMMARIES = {
    kind
    for module in pkgutil.iter_modules(summaries.__path__, "crmferry.summaries.")
    for kind in vars(import_module(module.name)).values()
    if isinstance(kind, type) and issubclass(kind, summaries.common.Summary)
}


def family(kind):
    return [kind, *(each for child in kind.__subclasses__() for each in family(child))]


def twin(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("kind", family(errors.CrmferryError), ids=lambda kind: kind.__name__)
def test_every_error_comes_back_whole(kind):
    error = kind(**{name: ARGUMENTS[name] for name in inspect.signature(kind).parameters})
    error.api_calls, error.summary = 7, summaries.common.Summary(api_calls=7)
    back = twin(error)
    assert (type(back), str(back), vars(back)) == (kind, "It went wrong.", vars(error))


@pytest.mark.parametrize("kind", sorted(SUMMARIES, key=str), ids=lambda kind: kind.__name__)
@settings(max_examples=3)
@given(data=st.data())
def test_every_kind_of_summary_comes_back_whole(kind, data):
    summary = data.draw(st.builds(kind))
    assert dataclasses.is_dataclass(summary)
    assert repr(twin(summary)) == repr(summary)


def test_what_real_runs_give_comes_back_whole(make_world):
    world = make_world(contacts=3, others=False, contact_properties=41)
    world.sandbox.scopes -= {"forms"}
    with pytest.raises(crmferry.IncompleteError) as failed:
        world.sync(tables="contacts,forms")
    found = [
        failed.value.summary,
        world.audit(),
        world.status(),
        crmferry.export("contacts", "out.csv"),
        crmferry.describe("contacts"),
        world.push("contacts", [{"email": "a@example.com"}, {"email": "none"}]),
        crmferry.runs(),
        world.undo(),
    ]
    assert (twin(found), twin(failed.value).summary) == (found, found[0])
