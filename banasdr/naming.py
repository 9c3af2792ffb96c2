"""What a column's name says about its quantity, unit and place."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from banasdr.channels import Channel, Quantity

CODES: dict[str, Quantity] = {
    **dict.fromkeys(["vm", "vpm", "vphm", "vmag"], "vm"),
    **dict.fromkeys(["va", "vpa", "vpha", "vang", "vangle"], "va"),
    **dict.fromkeys(["im", "ipm", "iphm", "imag"], "im"),
    **dict.fromkeys(["ia", "ipa", "ipha", "iang", "iangle"], "ia"),
    **dict.fromkeys(["f", "fq", "frq", "freq", "frequency"], "f"),
    **dict.fromkeys(["rocof", "rcf", "dfdt", "df", "dfreq"], "rocof"),
    **dict.fromkeys(["p", "mw", "kw", "active"], "p"),
    **dict.fromkeys(["q", "mvar", "kvar", "mx", "reactive"], "q"),
}
"""Words that name a quantity on their own, such as the types of JSIS-CSV and openHistorian."""

TYPES: dict[str, Quantity] = {
    **CODES,
    **dict.fromkeys(["ifd", "efd", "spd", "stat", "d", "digital", "other", "real", "imaginary"], "other"),
}
"""What a header's row of types may hold."""

STATUS_WORDS = {"stat", "status", "statword", "statusword", "flag", "flags", "sf", "quality"}
COUNT_WORDS = {
    *("id", "idcode", "index", "idx", "row", "counter", "count", "packet", "timecode", "seq", "sequence", "frame"),
    *("sample", "samples", "record", "no", "number", "num", "unnamed", "digital", "digitals", "dig", "dv", "qf"),
    *("year", "month", "day", "doy", "hour", "minute", "tq", "chk", "crc", "satellites", "lstate"),
    *("termid", "pmuid", "pointid", "signalid", "tagid", *STATUS_WORDS),
}
"""Words for what is no measurement, if its numbers are whole."""

_UNITS: dict[str, Quantity] = {
    r"[km]?v(olts?)?(rms)?": "vm",
    r"k?a(mps?|mperes?)?(rms)?": "im",
    r"deg(rees?|s)?|[°º]|rad(ians?|s)?": "va",
    r"m?hz": "f",
    r"m?hz ?(/|per) ?s(ec)?": "rocof",
    r"[kmg]?w(atts?)?": "p",
    r"[kmg]?vars?": "q",
    r"[kmg]?va|p\.?u\.?|%|-|none|rad/s|rpm|[mnuµ]?s(ec(onds?)?)?": "other",
}
_NAME_AND_UNIT = (
    r"(.*?)\s*[\[(]([^\[\]()]+)[\])]",
    r"(.+) in (\S+)",
    r"(?i)(.+?)[ _.-]+(k[VA]|m?Hz(?:/s)?|p\.?u\.?|deg(?:rees)?|rad(?:ians)?)",  # a bare A, V or VA could be a phase
)
_MAGNITUDE = {"mag", "magn", "magnitude", "rms", "amplitude", "abs", "modulus"}
_ANGLE = {"ang", "angle", "phi", "theta", "arg", "angl", "winkel"}
_VOLTAGE = {"v", "u", "volt", "volts", "voltage"}
_CURRENT = {"i", "cur", "curr", "current", "amps"}
_RECTANGULAR = {"real", "re", "imaginary"}
_FILLER = {"power", "apparent", "actual", "rate", "of", "change", "phasor", "value", "abus", "fbus", "vbus"}
_FILLER |= {"total", "deviation", "dev"}
_QUANTITY_WORDS = {*CODES, *_MAGNITUDE, *_ANGLE, *_VOLTAGE, *_CURRENT, *_RECTANGULAR, *_FILLER}
_WORD = re.compile(
    r"(?i:voltage|current)s?|(?i:d_?f\s*[/_]?\s*dt|mvar|kvar|kv|kw|hz)(?![a-z])"
    r"|[A-Z]+\d*(?![a-z])|[A-Z]?[^\W\d_A-Z]+\d*|\d+"
)
_PHASOR = re.compile(r"([vui])(?:[abcrybpnz]|[abc]n|ab|bc|ca|l?\d|pos|neg)", re.I)
_RELAY_PHASOR = re.compile(r"([vi])(?:[abc][\dg]|[abc012][a-z]?pm)", re.I)
"""IAWPM, ia1, Vag. These name a phasor only beside a word for its magnitude or its angle."""
_PHASOR_PART = re.compile(r"(?<![a-z0-9])([vi])([abc012](?:[a-z](?=p[ma]))?)p?([ma])$", re.I)  # VAPM, I1A, V1LPA
_DOTTED_PART = re.compile(r"([VI])([PABC012])\.([MA])$")  # BUS1VP.M
_SPELLINGS = [
    (re.compile(pattern, re.I), plain)
    for pattern, plain in {
        r"phase[ _-]?angle|(?<!three.)phase(?=\s*(?:[\[(]|$)|[ _][vui][abc123]$)|∠|^[θδφ](?![^\W\d])": " angle ",
        r"\|(\w+)\|": r"\1 mag",
        r"(?<![a-z])d_?freq\w*\s*/\s*dt": "rocof",
        r"(mag|magnitude|(?<![^\W_vi])ang|angle|freq|frequency|rocof|^[vi]m)(\d+)$": r"\1 \2",
    }.items()
]
_PAIRS = ({"m": "mag", "a": "ang"}, {"r": "real", "i": "imaginary"}, {"re": "real", "im": "imaginary"})
"""Endings that have these meanings if both occur, as in "vb_m" and "vb_a". Alone, "a" is a phase."""
_HISTORIAN = re.compile(r"(?P<place>.+)(?:-| (?=.*:))P(?P<part>[MA])(?P<number>\d+)(?::(?P<suffix>\w*))?", re.I)
_TAG_END = re.compile(r"(-[A-Z]{2}\d*| P[MA]\d+)?(:.*)?$", re.I)
_HISTORIAN_SCALAR = re.compile(r"(?P<place>[^:]+):(?P<suffix>[A-Z]{2,3}?(?P<code>DF|F))", re.I)
"""Two or three letters name the vendor."""


@lru_cache(1024)
def unit_quantity(unit: str) -> Quantity | None:
    """The quantity that a unit implies ("va" for any angle), or None if the text is not a unit."""
    text = unit.strip().strip(" []()").lower()
    return next((quantity for pattern, quantity in _UNITS.items() if re.fullmatch(pattern, text)), None)


def words(name: str) -> list[str]:
    """The lower-case words of a name, split at punctuation and at changes of case."""
    return [re.sub(r"[\W_]", "", word).lower() for word in _WORD.findall(name)]


def bare_words(name: str) -> list[str]:
    return [token.rstrip("0123456789") for token in words(split_unit(name)[0]) if not token.isdigit()]


def names_count(channel: Channel) -> bool:
    """Whether a name is that of an id, a counter, a digital or a status word."""
    return not channel.unit and "".join(bare_words(channel.name)[-1:]) in COUNT_WORDS


def listing(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def unique(names: Iterable[str]) -> list[str]:
    """The names, with "#2", "#3", ... after those that repeat an earlier one."""
    names = list(names)
    taken, seen, result = set(names), Counter[str](), []
    for name in names:
        seen[name] += 1
        while seen[name] > 1 and f"{name}#{seen[name]}" in taken:
            seen[name] += 1
        result.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return result


def describe(names: Iterable[object], units: Sequence[str] = (), types: Sequence[str] = ()) -> tuple[Channel, ...]:
    """One channel for each name. `units` and `types` are further header rows, where a file has them.

    An angle that states no unit is in degrees.
    """
    labels = [str(name) for name in names]
    blank = [""] * len(labels)
    phasors = [match for label in labels if (match := _HISTORIAN.fullmatch(split_unit(label)[0]))]
    historian = bool(phasors) or any(re.match(r"\[\d+\]", label) for label in labels)
    vendors = {re.sub(r"[VI]H?$", "", (match["suffix"] or "").upper()) for match in phasors} if historian else None
    lowered = {label.lower() for label in labels}
    rows = zip((_spell_out(label, lowered) for label in labels), units or blank, types or blank, strict=True)
    parsed = [_parse(label, unit, kind, vendors) for label, unit, kind in rows]
    kinds = {name.stem: name.quantity[0] for name in parsed if name.quantity in ("vm", "im")}
    channels = []
    for label, name in zip(labels, parsed, strict=True):
        quantity, unit = name.quantity, name.unit
        if name.bare_angle:  # "C1-Ang" is a current's angle because "C1-Mag" is in amperes
            quantity = "ia" if kinds.get(name.stem) == "i" else "va"
        elif quantity in ("va", "ia") and label[-2:].lower() == quantity and label[:-1].lower() + "b" in lowered:
            quantity = quantity if unit_quantity(unit) == "va" else CODES[quantity[0] + "m"]  # phase A, beside VB
        if quantity in ("va", "ia"):
            unit = "rad" if unit.lower().startswith("rad") else "deg"
        # A historian's tag starts COMPANY_DEVICE, and the device is the station.
        station = _TAG_END.sub("", split_unit(label)[0], count=1) if historian else _station(name.terminal, label)
        copy = "".join(re.findall(r"#\d+$", label))  # a name that repeats is another device's
        channels.append(Channel(label, quantity, unit, station + copy, name.terminal + copy))
    homes = {channel.station for channel in channels if channel.quantity == "f"}
    return tuple(_rehome(channel, homes) for channel in channels)


def _rehome(channel: Channel, homes: set[str]) -> Channel:
    """A PMU has one frequency, so beside "MALN.frq" the place "MALN.B500" is at the station "MALN"."""
    starts = [channel.station[: mark.start()] for mark in re.finditer(r"(?<=.)[ ./-]", channel.station)]
    home = next((start for start in (channel.station, *reversed(starts)) if start in homes), channel.station)
    return channel if home == channel.station else replace(channel, station=home)


def split_unit(name: str) -> tuple[str, str]:
    """A name without its trailing unit, and that unit: ("Bus 1 V", "kV") for "Bus 1 V [kV]"."""
    name = re.sub(r"^\[\d+\]\s*|#\d+$", "", unicodedata.normalize("NFKC", name).strip())
    matches = (re.fullmatch(pattern, name) for pattern in _NAME_AND_UNIT)
    return next(((match[1], match[2]) for match in matches if match and unit_quantity(match[2])), (name, ""))


@dataclass
class _Name:
    quantity: Quantity
    unit: str
    terminal: str
    stem: str = ""
    """What a magnitude's name shares with its angle's."""
    bare_angle: bool = False
    """An angle that does not say whether it is a voltage's or a current's."""


def _spell_out(label: str, lowered: set[str]) -> str:
    """A name in the plain words that the rules below know."""
    for pattern, plain in _SPELLINGS:
        label = pattern.sub(plain, label)
    if match := re.fullmatch(r"(.+[ _.-])([a-z]{1,2})", label, re.I):
        for pair in _PAIRS:
            if match[2].lower() in pair and all(match[1].lower() + end in lowered for end in pair):
                return match[1] + pair[match[2].lower()]
    if (match := re.fullmatch(r"(.*[vi])a(\d+)", label, re.I)) and f"{match[1]}m{match[2]}".lower() in lowered:
        return f"{label[: -len(match[2])]} {match[2]}"
    return label


def _parse(label: str, unit: str, kind: str, vendors: set[str] | None) -> _Name:
    """`vendors` are those in a historian's tags, and None if the names are not such tags."""
    text, own_unit = split_unit(label)
    unit = re.sub(r"(?i)^(-|none)$", "", unit.strip().strip(" []()") or own_unit)
    place, _, suffix = text.rpartition(":")
    by_unit = unit_quantity(unit)
    stated = TYPES.get(kind.strip().lower())
    if match := _HISTORIAN.fullmatch(text):
        current = re.search(r"IH?$|IPH[MA]|Current", match["suffix"] or "", re.I) or by_unit == "im"
        terminal = f"{match['place']}-{match['number']}"
        quantity = CODES[("i" if current else "v") + match["part"].lower()]
        return _Name(stated or quantity, unit, terminal, terminal, quantity == "va" and not (stated or match["suffix"]))
    if vendors is not None and (match := _HISTORIAN_SCALAR.fullmatch(text)):
        code = "f" if match["suffix"][:-1].upper() in vendors else match["code"].lower()  # the vendor may end in D
        return _Name(stated or CODES[code], unit, match["place"])
    if stated:
        return _Name(stated, unit, place if suffix.lower() in CODES else _strip_quantity(text))
    if place and suffix.lower() in CODES and by_unit not in ("vm", "im"):
        return _Name(CODES[suffix.lower()], unit, place)
    if (match := _PHASOR_PART.search(text) or _DOTTED_PART.search(text)) and by_unit is None:
        return _Name(CODES[(match[1] + match[3]).lower()], unit, text[: match.start()] + match[2])
    tokens = words(text) + words(kind)
    quantity, bare_angle = _quantity(tokens, by_unit)
    stem = " ".join(token for token in tokens if token not in _MAGNITUDE | _ANGLE)
    return _Name(quantity, unit, _strip_quantity(text), stem, bare_angle)


def _quantity(tokens: list[str], by_unit: Quantity | None) -> tuple[Quantity, bool]:
    """The quantity, and whether it is an angle of unknown kind. Later words outrank earlier ones."""
    present = set(tokens)
    polar = bool(present & (_MAGNITUDE | _ANGLE))
    kind = next((letter for token in reversed(tokens) if (letter := _kind(token, polar))), "")
    if not kind and len(tokens) > 1 and tokens[-1] in ("mag", "ang"):  # a micro-PMU's L1MAG and C1ANG
        kind = {"l": "v", "c": "i"}.get(tokens[-2].rstrip("123"), "") if len(tokens[-2]) == 2 else ""
    if not kind and by_unit is None and re.fullmatch(r"[pq][123]", "".join(tokens[-1:])):
        return CODES[tokens[-1][0]], False
    if "power" in present and "factor" not in present:
        named: Quantity = "q" if present & {"reactive", "q"} else "other" if "apparent" in present else "p"
        return by_unit or named, False
    if present & _RECTANGULAR or ("imag" in present and kind) or present & {"rotor", "factor"}:
        return "other", False
    if {"rate", "change"} <= present:
        return "rocof", False
    coded = next((CODES[token] for token in reversed(tokens) if token in CODES), None)
    if by_unit == "va" or (by_unit is None and present & _ANGLE):
        kind = kind or (coded[0] if coded in ("va", "ia") else "")
        return CODES[(kind or "v") + "a"], not kind
    if by_unit not in (None, "other"):
        return ("rocof" if coded == "rocof" else by_unit or "other"), False
    if kind and (present & _MAGNITUDE or coded is None):
        return CODES[kind + "m"], False
    if coded in ("f", "p", "q") and kind and not present & {"freq", "frequency", "mw", "mvar"} and len(tokens[-1]) > 1:
        return CODES[kind + "m"], False  # the lone letter was part of a place's name
    return coded or "other", False


def _kind(token: str, polar: bool) -> str:
    """ "v" or "i" for a word that names a voltage or a current, else ""."""
    if token in _VOLTAGE or token in _CURRENT:
        return "v" if token in _VOLTAGE else "i"
    match = _PHASOR.fullmatch(token) or (_RELAY_PHASOR.fullmatch(token) if polar else None)
    return match[1].replace("u", "v") if match else ""


def _strip_quantity(text: str) -> str:
    """The place in a name. A phase stays, so that "VB Mag" and "IB Ang" both give "B"."""
    tokens = words(text)
    phase_a = bool(set(tokens) & (_MAGNITUDE | _ANGLE))

    def rest(match: re.Match[str]) -> str:
        word = re.sub(r"[\W_]", "", match[0]).lower()
        if (_PHASOR.fullmatch(word) and (phase_a or word not in CODES)) or (phase_a and _RELAY_PHASOR.fullmatch(word)):
            return match[0][1:]
        return "" if word in _QUANTITY_WORDS else match[0]

    return re.sub(r"([\s_:.-])[\s_:.-]+", r"\1", _WORD.sub(rest, text)).strip(" _:.-")


def _station(terminal: str, label: str) -> str:
    # A bare number belongs to the word before it: "Sub:1:Ln:2" is at "Sub:1".
    match = re.match(r"[^_:]+(?:[_:]\d+(?=[_:]|$))?", terminal)
    station = match[0] if match else ""
    if label.startswith((station + "_", station + ":")):
        return station
    # Without such a separator, a phase or a number alone is no station.
    phase = r"phase\s*\w|(?:pos|neg|zero)\w*\W?seq\w*|[abcrybpnz]|[abcl]\d"
    return re.sub(rf"(?i)(?:^|[\s./-])(?:{phase})$|^\d$", "", station).strip()
