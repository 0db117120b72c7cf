"""Find email addresses, IP addresses and phone numbers, in time linear in a text's length.

A pattern either matches a bounded number of characters, or starts at an `@` and never passes another.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from ipaddress import ip_address

Spans = Iterator[tuple[int, int]]

# Latin, Greek and Cyrillic. Scripts without spaces are left out, or an address would take in its sentence.
_ALNUM = r"0-9A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u024f\u0300-\u052f\u1e00-\u1eff"
_LABEL = rf"[{_ALNUM}]++(?:-++[{_ALNUM}]++)*+"
_DOMAIN = re.compile(rf"@(?:\[(?:IPv6:)?[0-9A-Fa-f.:]{{3,45}}\]|{_LABEL}(?:\.{_LABEL}){{1,126}}+)")
# What is before the `@`, read backwards.
_MAILBOX = re.compile(rf"(?=[{_ALNUM}_+-])(?:[{_ALNUM}_%+'-]|\.(?!\.))*[{_ALNUM}_]")
# The ends of `react@18.2.0` and `logo@2x.png`.
_NOT_A_DOMAIN = re.compile(r"@v?\d+(?:\.\d+){1,2}(?:-|$)|@[\d.]+x\.(?:png|jpe?g|gif|webp|svg|avif)$")

_IPV4 = re.compile(r"(?<![0-9A-Za-z])(?<!\d\.)\d{1,3}(?:\.\d{1,3}){3}(?![0-9A-Za-z]|\.\d)", re.ASCII)
# All public ones start with 2 or 3. The second group tells them from the slice `[2000::2]`.
_IPV6 = re.compile(
    r"(?<![0-9a-z])[23][0-9a-f]{3}:[0-9a-f]{1,4}(?:::?[0-9a-f]{1,4}){0,6}+(?:::)?+(?![0-9a-z])",
    re.ASCII | re.IGNORECASE,
)
# What stands before a version with four parts, whatever its numbers.
_VERSION_LABEL = re.compile(
    r"""(?:(?:version|\bver\.?|\bv\.|\bfirmware)[ \u00a0:="'*]{1,4}|\b(?:chrome|chromium|edge?|opr)/)\Z""",
    re.IGNORECASE,
)
# These may stand before an address too, so they count only for small numbers, as 1 address in 5,000 has.
_SMALL = 30
_NUMBER_LABEL = re.compile(
    r"""
    (?:
        (?:§|\b(?:(?:sub)?(?:section|clause)|chapter|paragraph|article|appendix|annex|rule|item|step|figure
                |table|requirement|version|build|release|update|patch|sec\.|fig\.|para\.|art\.)s?)
        [ \u00a0:]{0,2}
        (?:[\d.]{3,12}(?:,?\ (?:and|or|to|through)\ |,\ |[\u2013-]))*  # Sections 3.1.2.1 and 3.1.2.2
      | (?<!\S)[a-z][a-z-]*/  # openresty/1.9.7.1
    )\Z
    """,
    re.IGNORECASE | re.VERBOSE,
)
_BEFORE_HEADING = re.compile(r"\n[ \t#*]*\Z")
_HEADING = re.compile(r"\.?[ \t\u00a0]{1,4}[A-Z][a-z]")
_LABEL_LENGTH = 60

_GAP = r"[ .\u00a0\u202f\u2010-\u2013-]"
_PHONE = re.compile(
    rf"""
    (?<![0-9A-Za-z_+])(?<!\d[.,/-])
    (?:
        # North America: (202) 555-0143, 1-202-555-0143, +12025550143
        (?:\+?1{_GAP}?)?\(\d{{3}}\){_GAP}?\d{{3}}{_GAP}?\d{{4}}
      | (?:1{_GAP})?\d{{3}}(?:(?P<gap>{_GAP})\d{{3}}(?P=gap)|[ /]\d{{3}}-)\d{{4}}
      | \+1(?:{_GAP}?\d){{10}}
        # With another country's code: +44 (0)20 7946 0958
      | \+(?!\d+\.\d+(?![.\d]*\.\d))[2-9](?:(?:{_GAP}?\(|\){_GAP}?|{_GAP}|/)?\d){{9,14}}
        # Within a country, after a 0: 020 7946 0958, 01.99.00.12.34, (02) 5550 1234
      | (?P<national>
            0[1-9]\d{{0,3}}(?P<same>{_GAP})\d{{2,8}}(?:(?P=same)\d{{2,4}}){{0,3}}
          | \(0[1-9]\d{{0,3}}\){_GAP}?\d{{3,8}}(?:{_GAP}\d{{2,4}}){{0,2}}
        )
    )
    (?![0-9_]|[A-Za-wyz]|[.,:-]\d{{1,2}}(?!\d))
    """,
    re.ASCII | re.VERBOSE,
)
_DATE = re.compile(r"\d\d\D\d\d\D(?:19|20)\d\d(?!\d)")


def _emails(text: str) -> Spans:
    searched = 0
    for domain in _DOMAIN.finditer(text):
        mailbox = _MAILBOX.match(text[searched : domain.start()][::-1])
        if mailbox and not _NOT_A_DOMAIN.match(domain[0]):
            yield domain.start() - mailbox.end(), domain.end()
            searched = domain.end()
        else:
            searched = domain.start()


def _ips(text: str) -> Spans:
    dotted = list(filter(_is_public, _IPV4.finditer(text)))
    # A number that is a version or a section in one place is that throughout the text.
    numbers = {match[0] for match in dotted if _is_version_or_section(match)}
    found = [match for match in dotted if match[0] not in numbers]
    return iter(sorted(match.span() for match in [*found, *filter(_is_public, _IPV6.finditer(text))]))


def _is_public(match: re.Match[str]) -> bool:
    try:
        address = ip_address(match[0])
    except ValueError:
        return False
    return address.is_global and not address.is_multicast


def _is_version_or_section(match: re.Match[str]) -> bool:
    text, start = match.string, match.start()
    before = text[start - _LABEL_LENGTH : start] if start > _LABEL_LENGTH else f"\n{text[:start]}"
    if _VERSION_LABEL.search(before):
        return True
    if max(map(int, match[0].split("."))) > _SMALL:
        return False
    is_heading = _HEADING.match(text, match.end()) and _BEFORE_HEADING.search(before)
    return bool(is_heading or _NUMBER_LABEL.search(before))


def _phones(text: str) -> Spans:
    for match in _PHONE.finditer(text):
        national = match["national"]
        if not national or (10 <= sum(map(str.isdigit, national)) <= 12 and not _DATE.match(national)):
            yield match.span()


@dataclass(frozen=True)
class Kind:
    placeholder: str
    # An RE2 pattern that every text with a match has. Arrow looks for it many times faster than Python.
    hint: str
    find: Callable[[str], Spans]

    def replace(self, text: str) -> tuple[str, int]:
        """The text with placeholders, and their number."""
        kept, position = [], 0
        for start, end in self.find(text):
            kept.append(text[position:start])
            position = end
        return self.placeholder.join([*kept, text[position:]]), len(kept)


# In the order in which they are applied: an email address may hold either of the others.
KINDS = {
    "email": Kind("[EMAIL]", "@", _emails),
    "ip": Kind("[IP]", r"\d\.\d{1,3}\.\d{1,3}\.\d|[23][[:xdigit:]]{3}:[[:xdigit:]]{1,4}:", _ips),
    "phone": Kind("[PHONE]", r"\d(\D{0,2}\d){9}", _phones),
}
