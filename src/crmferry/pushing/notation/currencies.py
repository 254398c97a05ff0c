"""Which currencies a sign or a code can stand for."""

import re

_CODES = """
AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BRL BSD BTN BWP BYN BZD CAD CDF CHF
CLP CNY COP CRC CUP CVE CZK DJF DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL GHS GIP GMD GNF GTQ GYD HKD HNL HRK
HTG HUF IDR ILS INR IQD IRR ISK JMD JOD JPY KES KGS KHR KMF KPW KRW KWD KYD KZT LAK LBP LKR LRD LSL LYD MAD MDL
MGA MKD MMK MNT MOP MRU MUR MVR MWK MXN MYR MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN PYG QAR RON
RSD RUB RWF SAR SBD SCR SDG SEK SGD SHP SLE SOS SRD SSP STN SVC SYP SZL THB TJS TMT TND TOP TRY TTD TWD TZS UAH
UGX USD UYU UZS VES VND VUV WST XAF XCD XCG XOF XPF YER ZAR ZMW ZWG
"""
_SIGNS = {
    "$": "USD CAD AUD NZD SGD HKD TWD MXN ARS CLP COP UYU DOP BBD BMD BND BSD BZD FJD GYD JMD KYD NAD TTD XCD",
    "US$ $US U$S": "USD",
    "C$ CA$ CAD$ $CA": "CAD",
    "A$ AU$": "AUD",
    "NZ$": "NZD",
    "S$ SG$": "SGD",
    "HK$": "HKD",
    "NT$": "TWD",
    "MX$": "MXN",
    "R$": "BRL",
    "€ EURO EUROS": "EUR",
    "£": "GBP EGP FKP GIP SHP",
    "¥ ￥": "JPY CNY",
    "円 JP¥": "JPY",
    "元 CN¥ RMB": "CNY",
    "₹": "INR",
    "RS": "INR LKR MUR NPR PKR",
    "₩ 원": "KRW",
    "KR": "DKK ISK NOK SEK",
    "FR SFR": "CHF",
    "ZŁ": "PLN",
    "KČ": "CZK",
    "FT": "HUF",
    "LEI": "RON MDL",
    "₺ TL": "TRY",
    "₽": "RUB",
    "₴": "UAH",
    "₪": "ILS",
    "₫": "VND",
    "฿": "THB",
    "₱": "PHP",
    "₦": "NGN",
    "R": "ZAR",
    "RM": "MYR",
    "RP": "IDR",
}
_CURRENCIES = {code: frozenset([code]) for code in _CODES.split()} | {
    sign: frozenset(codes.split()) for signs, codes in _SIGNS.items() for sign in signs.split()
}


_IN_HEADER = re.compile(r"[(\[](?:in )?([^\s()\[\]]+)[)\]]$|[ _]([A-Z]{3}|eur|usd|gbp|[^\w\s])$")


def named_by(header: str) -> frozenset[str]:
    """The currencies that a header such as `Amount (EUR)` or `Price in €` may name."""
    found = _IN_HEADER.search(header)
    sign = (found[1] or found[2]) if found else ""
    return frozenset() if sign.isalpha() and (len(sign) < 3 or sign.lower() == "all") else currencies(sign)


def in_country(sign: str, country: str) -> str:
    """The code that a shared sign has in a country, as CAD for `$` in CA. ISO's codes begin with the country's."""
    return next((code for code in currencies(sign) if code[:2] == country), sign)


def currencies(sign: str) -> frozenset[str]:
    """Empty for what is no currency."""
    return _CURRENCIES.get(sign.upper().removesuffix("."), frozenset())
