"""The values that make a record believable: those that are its own, or must agree with each other."""

from collections.abc import Callable, Mapping
from random import Random
from typing import NamedTuple

from ..model.object_types import ACTIVITIES
from ..times import DAY, HOUR, iso
from ..wire import Json
from . import words
from .catalog import LIFECYCLE
from .reference import DEAL_STAGES

Story = Callable[[int, int], dict[str, str]]
"""From a record's serial number and creation time to its values."""

_MASK = (1 << 64) - 1
_LIFECYCLES = [stage for stage, n in zip(LIFECYCLE, (4, 8, 4, 3, 2, 3, 1), strict=True) for _ in range(n)]
_TITLES = {
    "calls": "hs_call_title",
    "emails": "hs_email_subject",
    "meetings": "hs_meeting_title",
    "tasks": "hs_task_subject",
}


class Company(NamedTuple):
    name: str
    domain: str
    industry: str
    city: str
    country: str


class Stories:
    def __init__(
        self, seed: int, today: int, counts: Mapping[str, int], pipelines: dict[str, list[Json]]
    ) -> None:
        self._salt = Random(f"{seed} stories").getrandbits(40)
        self._today = today
        self._employers = counts["companies"] or 500
        self._companies: dict[int, Company] = {}
        self._stages = {
            name: (first["id"], [stage["id"] for stage in first["stages"]])
            for name, (first, *_) in pipelines.items()
        }

    def of(self, object_type: str) -> Story:
        if object_type == "contacts":
            return self._contact

        def story(serial: int, created: int) -> dict[str, str]:
            random = Random(self._scramble(serial) + len(object_type))
            values = self._tell(object_type, serial, created, random)
            if object_type in ("tickets", "leads", "orders"):
                pipeline, stages = self._stages[object_type]
                values |= {"hs_pipeline": pipeline, "hs_pipeline_stage": random.choice(stages)}
                if object_type == "tickets" and values["hs_pipeline_stage"] == stages[-1]:
                    values["closed_date"] = iso(created + HOUR)
            return values

        return story

    def employer(self, serial: int) -> int:
        """The serial number of the company that a contact, deal or other record belongs to."""
        # Squaring makes a few companies large and many small.
        return int((self._scramble(serial) % 10_007 / 10_007) ** 2 * self._employers)

    def _scramble(self, serial: int) -> int:
        """Random bits for a serial number, far cheaper than seeding a generator."""
        bits = (serial + self._salt) * 0x9E3779B97F4A7C15 & _MASK
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & _MASK
        return bits ^ bits >> 27

    def _company(self, serial: int) -> Company:
        if serial not in self._companies:
            # The lengths of the two lists are coprime, so a lap meets every pairing once.
            lap = serial // (len(words.COMPANY_STEMS) * len(words.TRADES))
            stem = words.COMPANY_STEMS[(serial + self._salt) % len(words.COMPANY_STEMS)]
            trade, industry = words.TRADES[serial % len(words.TRADES)]
            name = f"{stem} {trade} {lap + 1}" if lap else f"{stem} {trade}"
            place = words.PLACES[self._scramble(serial) % len(words.PLACES)]
            self._companies[serial] = Company(name, f"{words.slug(name)}.example.com", industry, *place)
        return self._companies[serial]

    def _contact(self, serial: int, created: int) -> dict[str, str]:
        bits = self._scramble(serial)
        first = words.FIRST_NAMES[(bits >> 8) % len(words.FIRST_NAMES)]
        last = words.LAST_NAMES[(bits >> 16) % len(words.LAST_NAMES)]
        company = self._company(self.employer(serial))
        return {
            "firstname": first,
            "lastname": last,
            "email": f"{words.slug(first)}.{words.slug(last)}{serial}@{company.domain}",
            "company": company.name,
            "city": company.city,
            "country": company.country,
            "jobtitle": words.JOB_TITLES[(bits >> 24) % len(words.JOB_TITLES)],
            "lifecyclestage": _LIFECYCLES[(bits >> 32) % len(_LIFECYCLES)],
        }

    def _deal(self, customer: str, created: int, random: Random) -> dict[str, str]:
        pipeline = random.choices(list(DEAL_STAGES), (5, 1))[0]
        stages = DEAL_STAGES[pipeline]
        weights = [{"1.0": 4, "0.0": 2}.get(chance, 1) for _, _, chance in stages]
        stage, _, chance = random.choices(stages, weights)[0]
        closed = chance in ("0.0", "1.0")
        days = random.randint(5, 120) * DAY
        return {
            "dealname": f"{customer}: {random.choice(words.DEAL_KINDS)}",
            "amount": str(round(random.lognormvariate(9.2, 0.9) / 50) * 50) + random.choice(("", "", ".5")),
            "pipeline": pipeline,
            "dealstage": stage,
            "closedate": iso(min(created + days, self._today) if closed else self._today + days),
            "hs_is_closed": str(closed).lower(),
            "hs_is_closed_won": str(chance == "1.0").lower(),
            "hs_deal_stage_probability": f"{float(chance):.55f}".rstrip("0").rstrip("."),
        }

    def _tell(self, object_type: str, serial: int, created: int, random: Random) -> dict[str, str]:
        customer = self._company(self.employer(serial)).name
        product, price = words.PRODUCTS[serial % len(words.PRODUCTS)]
        quantity = random.randint(1, 12)
        total = str(price * quantity)
        match object_type:
            case "companies":
                company = self._company(serial)
                staff = int(random.lognormvariate(4, 1.4)) + 1
                return company._asdict() | {
                    "website": f"https://{company.domain}",
                    "numberofemployees": str(staff),
                    "annualrevenue": str(staff * random.randint(80, 300) * 1000),
                    "lifecyclestage": random.choice(_LIFECYCLES),
                }
            case "deals":
                return self._deal(customer, created, random)
            case "tickets":
                return {"subject": random.choice(words.PROBLEMS)}
            case "products":
                return {"name": product, "price": str(price), "hs_sku": f"SKU-{serial:05}"}
            case "line_items":
                return {"name": product, "price": str(price), "quantity": str(quantity), "amount": total}
            case "quotes":
                return {
                    "hs_title": f"{product} for {customer}",
                    "hs_quote_number": f"Q-{serial:05}",
                    "hs_quote_amount": total,
                    "hs_expiration_date": iso(created + 30 * DAY),
                }
            case "feedback_submissions":
                return {"hs_submission_name": "Loyalty survey", "hs_value": str(random.randint(3, 10))}
            case "goal_targets":
                return {
                    "hs_goal_name": "Quarterly revenue",
                    "hs_target_amount": str(quantity * 25_000),
                    "hs_start_datetime": iso(created),
                    "hs_end_datetime": iso(created + 91 * DAY),
                }
            case "leads":
                return {"hs_lead_name": f"{customer}: {product}"}
            case "invoices":
                due = iso(created + 30 * DAY)
                return {"hs_number": f"INV-{serial:05}", "hs_amount_billed": total, "hs_due_date": due}
            case "orders":
                return {"hs_order_name": f"Order {1001 + serial}", "hs_total_price": total}
            case "cars":
                return {"vin": f"SBX{serial:014}", "year": str(random.randint(2012, 2026))}
            case _ if object_type in ACTIVITIES:
                return _activity(object_type, customer, created, random)
        return {"hs_name": f"{product} {serial + 1}", "hs_amount": total}


def _activity(object_type: str, customer: str, created: int, random: Random) -> dict[str, str]:
    values = {"hs_timestamp": iso(created)}
    if object_type in _TITLES:
        values[_TITLES[object_type]] = f"{random.choice(words.TOPICS)} with {customer}"
    if object_type == "calls":
        values["hs_call_duration"] = str(random.randint(20, 2400) * 1000)
    if object_type == "meetings":
        values |= {"hs_meeting_start_time": iso(created), "hs_meeting_end_time": iso(created + HOUR)}
    return values
