"""Limit rules, and which of them sets a test's limit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pydantic import BaseModel, ConfigDict, Field, model_validator

from lidar_gate.attacks.catalog import groups_of
from lidar_gate.criteria.catalog import Case

_SELECTORS = ("model", "dataset", "attack", "criterion", "slice")


class Rule(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    metric: str
    max: float | None = None
    min: float | None = None
    model: str | None = None
    dataset: str | None = None
    attack: str | None = None
    criterion: str | None = None
    slice: str | None = None
    xfail: str | None = Field(default=None, min_length=1)

    @model_validator(mode="after")
    def _has_one_bound(self) -> "Rule":
        if (self.max is None) == (self.min is None):
            raise ValueError("a limit needs either max or min")
        return self

    @property
    def bound(self) -> float:
        return next(bound for bound in (self.max, self.min) if bound is not None)

    @property
    def selectors(self) -> dict[str, str]:
        return {name: value for name in _SELECTORS if (value := getattr(self, name)) is not None}

    def covers(self, case: Case) -> bool:
        """An architecture's name covers its variants, and a corruption's its severities."""
        return self.metric == case.metric and all(
            getattr(case, name) == value
            or (name == "model" and case.model.startswith(f"{value}/"))
            or (name == "attack" and value in groups_of(case.attack))
            for name, value in self.selectors.items()
        )

    def is_broken_by(self, value: float) -> bool:
        return value > self.bound if self.max is not None else value < self.bound


def deciding(rules: Sequence[Rule], case: Case) -> int | None:
    """The place of the covering rule with the most selectors; of equals, the later."""
    covering = [(len(rule.selectors), n) for n, rule in enumerate(rules) if rule.covers(case)]
    return max(covering)[1] if covering else None


@dataclass(frozen=True)
class Limit:
    rule: Rule
    origin: str
    is_users: bool

    def __str__(self) -> str:
        keys = {"metric": self.rule.metric, **self.rule.selectors}
        return f"{self.origin} ({', '.join(f'{key} = {value}' for key, value in keys.items())})"


@dataclass(frozen=True)
class Limits:
    tiers: Sequence[Sequence[Limit]]
    """Any rule of an earlier tier beats every rule of a later one. The last has the defaults."""

    def of(self, case: Case, attacks: Sequence[str] = ()) -> Limit:
        """`attacks` are those that a test over several of them covers."""
        for tier in self.tiers:
            if (place := deciding([each.rule for each in tier], case)) is not None:
                return tier[place]
        return self._from_asr(case, attacks or [case.attack])

    def _from_asr(self, case: Case, attacks: Sequence[str]) -> Limit:
        """Another model's clouds may do what its own may. Attacks may add up as if by chance."""
        asr = replace(case, criterion="classification", metric="asr")
        rules = [self.of(replace(asr, attack=attack)).rule for attack in attacks]
        most = [1 if rule.max is None else rule.max for rule in rules]
        survival = math.floor(1e4 * math.prod(1 - each for each in most)) / 1e4
        rule = Rule(
            metric=case.metric,
            max=most[0] if case.metric == "transfer_asr" else None,
            min=None if case.metric == "transfer_asr" else survival,
            xfail=next((rule.xfail for rule in rules if rule.xfail), None),
        )
        return Limit(rule, "the limits on ASR", is_users=False)

    def user_names_slice_of(self, case: Case) -> bool:
        limits = (each for tier in self.tiers for each in tier if each.is_users)
        return any(each.rule.slice and each.rule.covers(case) for each in limits)

    def higher_is_worse(self, case: Case) -> bool:
        return Limits(self.tiers[-1:]).of(case).rule.max is not None
