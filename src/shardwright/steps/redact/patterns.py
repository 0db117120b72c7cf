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
    for match in sorted([*_IPV4.finditer(text), *_IPV6.finditer(text)], key=re.Match.start):
        try:
            if ip_address(match[0]).is_global:
                yield match.span()
        except ValueError:
            continue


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
