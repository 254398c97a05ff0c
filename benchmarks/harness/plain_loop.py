"""What a user would write instead of `push`: a loop of batch upserts on HubSpot's own client."""

import csv
import os
import sys
from pathlib import Path

from hubspot_sdk import HubSpot

client = HubSpot(access_token=os.environ["HUBSPOT_TOKEN"], base_url=os.environ["HUBSPOT_API_URL"])
with Path(sys.argv[1]).open(newline="") as file:
    rows = list(csv.DictReader(file))
for start in range(0, len(rows), 100):
    inputs = [
        {"id": row["email"], "id_property": "email", "properties": row} for row in rows[start : start + 100]
    ]
    client.crm.objects.contacts.batch.upsert(inputs=inputs)
