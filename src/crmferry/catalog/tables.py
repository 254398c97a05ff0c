"""The tables whose columns are the same in every account."""

from crmferry.catalog.schema import ID, Column, Table, Type
from crmferry.hubspot import lists, metadata
from crmferry.hubspot.types import BY_TABLE


def _texts(*names: str) -> tuple[Column, ...]:
    return tuple(Column(name) for name in names)


def _flags(*names: str) -> tuple[Column, ...]:
    return tuple(Column(name, Type.BOOLEAN) for name in names)


_ORDER = Column("display_order", Type.BIGINT)
_TIMES = (Column("created_at", Type.TIMESTAMP), Column("updated_at", Type.TIMESTAMP))
_PIPELINE = (*_texts("id", "label"), _ORDER, *_flags("archived"), *_TIMES)
_STAGE = (*_texts("pipeline_id", "id", "label"), _ORDER, *_flags("is_closed"))
_STAGE_KEY = ("pipeline_id", "id")

# A look-up's id is text, as are the properties that refer to it, so that joins need no cast.
OWNERS = Table(
    "owners",
    (
        *_texts("id", "email", "first_name", "last_name", "type"),
        Column("user_id", Type.BIGINT),
        *_flags("archived"),
        Column("teams", Type.JSON),
        *_TIMES,
    ),
)
FORMS = Table(
    "forms",
    (
        *_texts("id", "name", "form_type"),
        *_flags("archived"),
        Column("field_groups", Type.JSON),
        Column("configuration", Type.JSON),
        *_TIMES,
    ),
)
DEAL_PIPELINES = Table("deal_pipelines", _PIPELINE)
DEAL_STAGES = Table(
    "deal_pipeline_stages",
    (*_STAGE, Column("probability", Type.DECIMAL), *_flags("archived"), *_TIMES),
    _STAGE_KEY,
)
TICKET_PIPELINES = Table("ticket_pipelines", _PIPELINE)
TICKET_STAGES = Table(
    "ticket_pipeline_stages", (*_STAGE, Column("ticket_state"), *_flags("archived"), *_TIMES), _STAGE_KEY
)
SUBSCRIPTION_TYPES = Table(
    "subscription_types",
    (
        *_texts("id", "name", "description", "purpose", "communication_method"),
        *_flags("is_active", "is_default", "is_internal"),
        *_TIMES,
    ),
)
PROPERTIES = Table(
    "properties",
    (
        *_texts(
            "table_name", "name", "column_name", "column_table", "label", "type", "field_type", "group_name"
        ),
        *_texts("description", "data_sensitivity", "referenced_object_type"),
        *_flags("computed", "read_only", "has_unique_value", "hidden", "hubspot_defined"),
    ),
    ("table_name", "name"),
)
PROPERTY_OPTIONS = Table(
    "property_options",
    (*_texts("table_name", "property", "value", "label"), _ORDER, *_flags("hidden")),
    ("table_name", "property", "value"),
)

LISTS = Table(
    "lists",
    (
        *_texts("id", "name", "table_name", "object_type_id", "processing_type"),
        Column("size", Type.BIGINT),
        *_TIMES,
    ),
)

# Each look-up, with the scopes that it needs.
LOOKUPS = {
    OWNERS: metadata.OWNERS_SCOPES,
    FORMS: metadata.FORMS_SCOPES,
    LISTS: lists.SCOPES,
    DEAL_PIPELINES: BY_TABLE["deals"].scopes,
    DEAL_STAGES: BY_TABLE["deals"].scopes,
    TICKET_PIPELINES: BY_TABLE["tickets"].scopes,
    TICKET_STAGES: BY_TABLE["tickets"].scopes,
    SUBSCRIPTION_TYPES: metadata.SUBSCRIPTIONS_SCOPES,
    PROPERTIES: (),
    PROPERTY_OPTIONS: (),
}

PROPERTY_HISTORY = Table(
    "property_history",
    (
        Column("table_name"),
        ID,
        *_texts("property", "value"),
        Column("changed_at", Type.TIMESTAMP),
        Column("source"),
        Column("sequence", Type.BIGINT),
    ),
    ("table_name", "id", "property", "changed_at", "sequence"),
)
ENGAGEMENTS = Table(
    "engagements",
    (Column("type"), ID, Column("occurred_at", Type.TIMESTAMP), *_texts("owner_id", "title", "body")),
    ("type", "id"),
)
LIST_MEMBERSHIPS = Table(
    "list_memberships",
    (Column("list_id"), Column("record_id", Type.BIGINT), Column("added_at", Type.TIMESTAMP)),
    ("list_id", "record_id"),
)
FORM_SUBMISSIONS = Table(
    "form_submissions",
    (
        *_texts("form_id", "id"),
        Column("submitted_at", Type.TIMESTAMP),
        *_texts("page_url", "email"),
        Column("values", Type.JSON),
    ),
    ("form_id", "id"),
)

# The records of events, with the scopes that they need. History needs those of its objects.
EVENTS = {
    PROPERTY_HISTORY: (),
    ENGAGEMENTS: BY_TABLE["notes"].scopes,
    LIST_MEMBERSHIPS: lists.SCOPES,
    FORM_SUBMISSIONS: metadata.FORMS_SCOPES,
}

DELETED_RECORDS = Table(
    "deleted_records",
    (
        Column("table_name"),
        ID,
        Column("reason"),
        Column("merged_into", Type.BIGINT),
        Column("deleted_at", Type.TIMESTAMP),
    ),
    ("table_name", "id"),
)
SYNC_STATUS = Table(
    "sync_status",
    (
        Column("table_name"),
        Column("account_id", Type.BIGINT),
        Column("rows", Type.BIGINT),
        Column("last_success", Type.TIMESTAMP),
        Column("oldest_sweep", Type.TIMESTAMP),
        Column("last_error"),
    ),
    ("table_name",),
)


def links_table(name: str) -> Table:
    key = (
        Column("from_id", Type.BIGINT),
        Column("to_table"),
        Column("to_id", Type.BIGINT),
        Column("category"),
        Column("type_id", Type.BIGINT),
    )
    return Table(name, (*key, Column("label")), tuple(column.name for column in key))
