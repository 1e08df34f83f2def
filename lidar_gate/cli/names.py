"""Names as users type them."""

from collections.abc import Iterable

from lidar_gate.attacks.catalog import ATTACKS, attack_words, groups_of
from lidar_gate.errors import unknown


def one_of(kind: str, name: str, known: Iterable[str]) -> str:
    """The known name that this is, in any letter case and with dashes or underscores."""
    by_plain = {_plain(each): each for each in known}
    if _plain(name) not in by_plain:
        raise unknown(kind, name, by_plain.values())
    return by_plain[_plain(name)]


def attack_name(name: str) -> str:
    """An attack's full name, or a group's."""
    by_short_name = {_plain(kind.short_name): full for full, kind in ATTACKS.items()}
    if _plain(name) in attack_words():
        return _plain(name)
    # The severities would only clutter the error.
    listed = (word for word in attack_words() if not groups_of(word))
    return by_short_name.get(_plain(name)) or one_of("attack", name, listed)


def attacks_named(name: str) -> list[str]:
    word = attack_name(name)
    return [each for each in ATTACKS if word in (each, *groups_of(each))]


def _plain(name: str) -> str:
    return name.strip().lower().replace("-", "_")
