"""Names as users type them."""

from collections.abc import Iterable

from lidar_gate.attacks.catalog import ATTACKS
from lidar_gate.errors import unknown


def one_of(kind: str, name: str, known: Iterable[str]) -> str:
    """The known name that this is, in any letter case and with dashes or underscores."""
    by_plain = {_plain(each): each for each in known}
    if _plain(name) not in by_plain:
        raise unknown(kind, name, by_plain.values())
    return by_plain[_plain(name)]


def attack_name(name: str) -> str:
    by_short_name = {_plain(kind.short_name): full for full, kind in ATTACKS.items()}
    return by_short_name.get(_plain(name)) or one_of("attack", name, ATTACKS)


def _plain(name: str) -> str:
    return name.strip().lower().replace("-", "_")
