"""The settings of dlt that are not the user's to choose."""

import os

PIPELINE = "crmferry"

_NO_TELEMETRY = {
    "RUNTIME__DLTHUB_TELEMETRY": "false",
    "RUNTIME__DLTHUB_DSN": "",
    "RUNTIME__SENTRY_DSN": "",
}
_EXACT_TABLES = {
    "SCHEMA__NAMING": f"{__package__}.naming",
    "NORMALIZE__PARQUET_NORMALIZER__ADD_DLT_ID": "false",
    "NORMALIZE__PARQUET_NORMALIZER__ADD_DLT_LOAD_ID": "false",
    "NORMALIZE__WORKERS": "1",
    "LOAD__RAISE_ON_FAILED_JOBS": "true",
    "LOAD__TRUNCATE_STAGING_DATASET": "true",
    "RESTORE_FROM_DESTINATION": "false",
    "USE_SINGLE_DATASET": "true",
}
# dlt would gather 5,000 rows for a row group, however long they are. Our batches are bounded in bytes.
_FLAT_MEMORY = {"DATA_WRITER__BUFFER_MAX_ITEMS": "1"}


def impose() -> None:
    """The environment outranks dlt's files, and a setting for one pipeline outranks that for all."""
    os.environ.update(_NO_TELEMETRY)
    for name, value in (_NO_TELEMETRY | _EXACT_TABLES | _FLAT_MEMORY).items():
        os.environ[f"{PIPELINE.upper()}__{name}"] = value
