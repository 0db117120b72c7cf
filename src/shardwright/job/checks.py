"""The `schema` of a job: pandera's YAML form, with every key checked."""

from collections.abc import Iterator
from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, field_validator, model_validator

from shardwright.job.dtypes import plain_dtype
from shardwright.job.settings import Count, Settings, short_for


def _one_value(value: object) -> object:
    if not isinstance(value, str | int | float | date):
        raise ValueError("expected one number, text or date")
    return value


def _known_dtype(spelling: str) -> str:
    plain_dtype(spelling)
    return spelling


Value = Annotated[Any, PlainValidator(_one_value, json_schema_input_type=str | float | bool)]
Dtype = Annotated[str, AfterValidator(_known_dtype)]


class CheckOptions(Settings):
    ignore_na: bool = True
    """Let nulls pass."""
    raise_warning: bool = False
    """Count the rows that fail, and keep them."""
    error: str | None = None
    """What to call the check in messages."""
    n_failure_cases: int | None = None
    name: str | None = None
    title: str | None = None
    description: str | None = None
    check_name: str | None = None


class Arguments(CheckOptions):
    options: CheckOptions | None = None

    @model_validator(mode="before")
    @classmethod
    def _name_the_value(cls, given: object) -> object:
        """pandera has written the only argument of any check as `value`."""
        own = [name for name in cls.model_fields if name not in Arguments.model_fields]
        if isinstance(given, dict) and "value" in given and len(own) == 1 and own[0] not in given:
            return {own[0] if key == "value" else key: value for key, value in given.items()}
        return given

    @property
    def own(self) -> dict[str, Any]:
        return {name: value for name, value in self if name not in Arguments.model_fields}


class Equal(Arguments):
    value: Value


class Minimum(Arguments):
    min_value: Value


class Maximum(Arguments):
    max_value: Value


class Range(Arguments):
    min_value: Value
    max_value: Value
    include_min: bool = True
    include_max: bool = True

    @model_validator(mode="after")
    def _holds_a_value(self) -> Self:
        low, high = self.min_value, self.max_value
        if isinstance(low, int | float) != isinstance(high, int | float):
            raise ValueError("min_value and max_value must be of one type")
        if isinstance(low, int | float) and low > high:
            raise ValueError("min_value is above max_value")
        return self


class Allowed(Arguments):
    allowed_values: list[Value | None]


class Forbidden(Arguments):
    forbidden_values: list[Value | None]


class Pattern(Arguments):
    pattern: str


class Affix(Arguments):
    string: str


class Length(Arguments):
    min_value: Count | None = None
    max_value: Count | None = None
    exact_value: Count | None = None

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if all(limit is None for limit in self.own.values()):
            raise ValueError("give min_value, max_value or exact_value")
        return self


def _from_bounds(value: object) -> object:
    if isinstance(value, list) and len(value) == 2:
        return {"min_value": value[0], "max_value": value[1]}
    return {"exact_value": value} if isinstance(value, int) else value


_Bare = str | float | bool
EqualCheck = Annotated[Equal | None, short_for("value", Equal | _Bare)]
MinimumCheck = Annotated[Minimum | None, short_for("min_value", Minimum | _Bare)]
MaximumCheck = Annotated[Maximum | None, short_for("max_value", Maximum | _Bare)]
RangeCheck = Annotated[Range | None, BeforeValidator(_from_bounds, Range | list[_Bare])]
PatternCheck = Annotated[Pattern | None, short_for("pattern", Pattern | str)]
AffixCheck = Annotated[Affix | None, short_for("string", Affix | str)]


class Checks(Settings):
    """pandera's built-in checks."""

    equal_to: EqualCheck = None
    not_equal_to: EqualCheck = None
    greater_than: MinimumCheck = None
    greater_than_or_equal_to: MinimumCheck = None
    less_than: MaximumCheck = None
    less_than_or_equal_to: MaximumCheck = None
    in_range: RangeCheck = None
    isin: Annotated[Allowed | None, short_for("allowed_values", Allowed | list[Any])] = None
    notin: Annotated[Forbidden | None, short_for("forbidden_values", Forbidden | list[Any])] = None
    str_matches: PatternCheck = None
    str_contains: PatternCheck = None
    str_startswith: AffixCheck = None
    str_endswith: AffixCheck = None
    str_length: Annotated[Length | None, BeforeValidator(_from_bounds, Length | list[int | None] | int)] = (
        None
    )
    eq: EqualCheck = None
    ne: EqualCheck = None
    gt: MinimumCheck = None
    ge: MinimumCheck = None
    lt: MaximumCheck = None
    le: MaximumCheck = None
    between: RangeCheck = None

    @model_validator(mode="before")
    @classmethod
    def _no_empty_check(cls, given: object) -> object:
        for name, arguments in given.items() if isinstance(given, dict) else ():
            if arguments is None and name in Checks.model_fields:
                raise ValueError(f"{name} needs a value")
            if name == "unique_values_eq":
                raise ValueError(
                    "unique_values_eq is about a whole column, and checks run row by row: use isin"
                )
        return {} if given is None else given


def _as_list(checks: object) -> object:
    """Also from the list that pandera writes, in which each check has its name among its options."""
    entries = checks if isinstance(checks, list) else [] if checks is None else [checks]
    options = [entry.get("options") if isinstance(entry, dict) else None for entry in entries]
    names = [option.get("check_name") if isinstance(option, dict) else None for option in options]
    return [
        {name: entry} if isinstance(name, str) else entry for name, entry in zip(names, entries, strict=True)
    ]


CheckList = Annotated[list[Checks], BeforeValidator(_as_list, Checks | list[dict[str, Any]] | None)]


class _Checked(Checks):
    """What a column and a whole schema have in common."""

    dtype: Dtype | None = None
    coerce: bool = False
    """Convert to `dtype`. A value that would lose something fails."""
    checks: CheckList = Field(default_factory=list)
    name: str | None = None
    title: str | None = None
    description: str | None = None
    metadata: dict[str, Any] | None = None
    report_duplicates: str | None = None
    drop_invalid_rows: bool = False

    @field_validator("drop_invalid_rows")
    @classmethod
    def _drops_nothing_unseen(cls, drop: bool) -> bool:
        if drop:
            raise ValueError("set run.on_bad_row: skip instead, which counts the rows and keeps them aside")
        return drop

    def each_check(self) -> Iterator[tuple[str, Arguments]]:
        for checks in (self, *self.checks):
            yield from ((name, found) for name in Checks.model_fields if (found := getattr(checks, name)))


class ColumnSettings(_Checked):
    """What must hold of one column."""

    nullable: bool = False
    unique: bool = False
    """Across all shards. The first occurrence stays."""
    required: bool = True
    regex: bool = False
    """The column's name is a pattern."""
    default: Any = None

    @field_validator("default")
    @classmethod
    def _fills_nothing(cls, default: object) -> None:
        if default is not None:
            raise ValueError("a schema fills in no value: use a step, such as add: {a: 'COALESCE(a, 0)'}")


class SchemaSettings(_Checked):
    """Checks on the output. A `dtype` or a check given here holds for every column."""

    columns: dict[str, Annotated[ColumnSettings, short_for("dtype", ColumnSettings | str | None)]] = Field(
        default_factory=dict
    )
    unique: list[str] | list[list[str]] | str | None = None
    """Columns whose values are unique together."""
    strict: bool | Literal["filter"] = False
    """Refuse other columns, or with `filter` drop them."""
    ordered: bool = False
    add_missing_columns: Literal[False] = False
    # pandera writes these, and they say nothing about rows of Arrow.
    schema_type: Literal["dataframe", "polars_dataframe"] = "dataframe"
    version: Any = None
    api: str | None = None
    index: Any = None
    unique_column_names: bool = False
