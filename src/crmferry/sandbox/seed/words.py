"""The vocabulary of the seeded data. All people and companies are invented."""

import unicodedata
from functools import cache


@cache
def slug(name: str) -> str:
    """A name as it would be spelled in an email address."""
    return "".join(c for c in unicodedata.normalize("NFKD", name.lower()) if c.isascii() and c.isalnum())


def _each(text: str) -> tuple[str, ...]:
    return tuple(word.strip() for word in text.split(","))


FIRST_NAMES = _each(
    """Ada, Amir, Ana, Ben, Björn, Camille, Carlos, Chen, Chloé, Daniel, Dara, Elena, Emeka, Eva, Farah,
    Felix, Grace, Hana, Hugo, Imani, Ines, Ivan, Jack, José, Julia, Kenji, Lars, Leila, Liam, Lucía, Marco,
    Maya, Mei, Nadia, Noah, Olga, Omar, Priya, Rafael, Rosa, Sam, Sofia, Tariq, Tess, Uma, Vic, Yuki, Zoë"""
)
LAST_NAMES = _each(
    """Abara, Andersen, Baker, Becker, Costa, Dubois, Evans, Fischer, García, Gupta, Haddad, Hansen, Ito,
    Jansen, Kaplan, Khan, Kim, Kowalski, Larsen, Lee, Lopez, Martin, Mensah, Moreau, Müller, Nakamura, Nguyen,
    Novak, O'Brien, Okafor, Patel, Petrov, Reyes, Rossi, Santos, Shah, Silva, Smith, Tanaka, Walker, Wang"""
)
PLACES = (
    *(("New York", "United States"), ("San Francisco", "United States"), ("Chicago", "United States")),
    *(("Austin", "United States"), ("Boston", "United States"), ("Toronto", "Canada")),
    *(("London", "United Kingdom"), ("Manchester", "United Kingdom"), ("Berlin", "Germany")),
    *(("München", "Germany"), ("Paris", "France"), ("Amsterdam", "Netherlands"), ("Oslo", "Norway")),
    *(("Madrid", "Spain"), ("São Paulo", "Brazil"), ("Sydney", "Australia"), ("Tokyo", "Japan")),
)
JOB_TITLES = _each(
    """CEO, CFO, CTO, Account Manager, Data Analyst, Engineer, Head of Marketing, Head of Sales,
    Office Manager, Operations Lead, Product Manager, Purchasing Officer"""
)
COMPANY_STEMS = _each(
    """Alder, Amber, Aspen, Basalt, Beacon, Birch, Bluefin, Canyon, Cedar, Cobalt, Copper, Delta, Ember, Fern,
    Fjord, Granite, Harbor, Heron, Indigo, Juniper, Kestrel, Lantern, Maple, Meadow, Nimbus, Onyx, Orchard,
    Pebble, Quartz, Raven, Saffron, Summit, Thistle, Tundra, Umber, Willow, Zephyr"""
)
TRADES = (
    *(("Software", "COMPUTER_SOFTWARE"), ("Analytics", "COMPUTER_SOFTWARE"), ("Labs", "BIOTECHNOLOGY")),
    *(("Capital", "FINANCIAL_SERVICES"), ("Health", "HOSPITAL_HEALTH_CARE"), ("Outfitters", "RETAIL")),
    *(("Freight", "LOGISTICS_AND_SUPPLY_CHAIN"), ("Builders", "CONSTRUCTION"), ("Market", "RETAIL")),
    *(("Media", "MARKETING_AND_ADVERTISING"), ("Academy", "EDUCATION_MANAGEMENT")),
)
PRODUCTS = (
    *(("Starter plan", 600), ("Team plan", 2400), ("Business plan", 9600), ("Extra seat", 180)),
    *(("Onboarding", 1500), ("Training day", 1200), ("Priority support", 3000), ("Data migration", 4500)),
)
DEAL_KINDS = _each("Pilot, New licence, Renewal, Expansion, Upgrade, Services")
PROBLEMS = _each(
    """Cannot log in, Invoice is wrong, Export times out, Need more seats, Report shows old data,
    Change of billing address, Question about the API, App crashes on start"""
)
TOPICS = _each(
    "Introduction, Product demo, Pricing, Security review, Contract, Kick-off, Quarterly review, Renewal"
)
SENTENCES = (
    "Asked for a quote by Friday.",
    "Budget is approved for next quarter.",
    "Left a message; will try again next week.",
    'Said "send the details", so we did.',
    "Comparing us with two others.\nDecides this month.",
    "Happy with the pilot 🎉",
    "Needs sign-off from legal, finance and IT.",
)
AREAS = _each(
    """account, billing, campaign, content, contract, email, event, form, onboarding, partner, product,
    referral, renewal, sales, social, support, survey, trial, web, webinar"""
)
QUALIFIERS = _each("first, last, recent, original, latest, preferred, expected, previous, primary, current")
