"""The price file of `berth consolidate`."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from extender.config.documents import read_documents
from extender.config.validation import KeyFault, Section, show, validate
from extender.model.errors import InputError
from extender.model.footprint import MAX_RESOURCES
from extender.model.resources import to_amount

HOURS_IN_A_MONTH = 730
MOST_TYPES = 10_000


def _number(given: Any) -> Any:
    """Clouds' price lists give their numbers as text."""
    is_decimal = isinstance(given, str) and re.fullmatch(r"[0-9]{1,13}(\.[0-9]{1,20})?", given)
    return float(given) if is_decimal else given


_Price = Annotated[float, Field(ge=0, le=1e12, allow_inf_nan=False), BeforeValidator(_number)]


def _amounts(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    if len(given) > MAX_RESOURCES:
        raise ValueError(f"has more than {MAX_RESOURCES} kinds of resource")
    amounts = {}
    for name, quantity in given.items():
        if isinstance(quantity, bool) or not isinstance(quantity, str | int | float):
            raise KeyFault(str(name), f"must be a quantity, not {show(quantity)}")
        try:
            amounts[name] = to_amount(str(name), quantity)
        except InputError as error:
            raise KeyFault(str(name), str(error).removeprefix(f"{name}: ")) from None
    for name in ("cpu", "memory"):
        if not amounts.get(name):
            raise KeyFault(name, "must be given, and be above 0")
    return amounts


class InstanceType(Section):
    hourly: _Price | None = None
    monthly: _Price | None = None
    allocatable: Annotated[dict[str, int] | None, BeforeValidator(_amounts)] = None

    @model_validator(mode="after")
    def _has_one_price(self) -> "InstanceType":
        if (self.hourly is None) == (self.monthly is None):
            raise ValueError("must have either hourly or monthly")
        return self

    @property
    def price(self) -> float:
        """For a month."""
        return HOURS_IN_A_MONTH * (self.hourly or 0) if self.monthly is None else self.monthly


class Prices(Section):
    instance_types: Annotated[dict[str, InstanceType], Field(min_length=1)]


def read_prices(data: bytes, source: str) -> dict[str, InstanceType]:
    documents = read_documents(data, source, own_keys_win=True)
    if len(documents) != 1:
        raise InputError(f"{source}: holds {len(documents)} documents, and a price file is one")
    types = validate(Prices, documents[0], source).instance_types
    if len(types) > MOST_TYPES:
        raise InputError(
            f"{source}: instanceTypes: has {len(types):,} entries, over the limit of {MOST_TYPES:,}"
        )
    return types
