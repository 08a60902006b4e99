"""What a settings file may say. Imported only when there is one, since pydantic models are slow
to build."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, WithJsonSchema

from glucli.errors import UsageError, suggestion
from glucli.limits import MAX_RANKS
from glucli.results.common import FailOn
from glucli.wording import AMOUNT, amount_written


def _amount(value: object) -> object:
    if not isinstance(value, str | float):
        return value
    if (count := amount_written(str(value))) is None:
        raise ValueError('write a number of parameters, such as 2_500_000_000 or "2.5B"')
    return count


def _number(value: object) -> object:
    return int(value) if isinstance(value, str) and re.fullmatch(r"-?\d{1,18}", value) else value


_Amount = Annotated[
    int,
    Field(gt=0),
    BeforeValidator(_amount),
    WithJsonSchema({"type": ["number", "string"], "exclusiveMinimum": 0, "pattern": AMOUNT}),
]
_Ranks = Annotated[int, Field(ge=1, le=MAX_RANKS), BeforeValidator(_number)]
_Number = Annotated[int, BeforeValidator(_number)]
_Text = Annotated[str, Field(min_length=1)]


def _code(value: object) -> object:
    if isinstance(value, str) and not re.search(r"\S:\s*\S", value):
        raise ValueError("write a file or a module, a colon and an expression: model.py:GPT()")
    return value


def _path(value: object) -> object:
    if isinstance(value, str) and "\0" in value:
        raise ValueError("no path holds a NUL character")
    return value


_Code = Annotated[str, BeforeValidator(_code), BeforeValidator(_path)]
_Path = Annotated[_Text, BeforeValidator(_path)]


def _list_of(item: Any) -> BeforeValidator:
    """Take one value, a list, or several with commas, as the flags do."""

    def as_list(value: object) -> object:
        if isinstance(value, str):
            return [part.strip() for part in value.split(",")]
        return value if isinstance(value, list) else [value]

    return BeforeValidator(as_list, json_schema_input_type=item | list[item])


_RankList = Annotated[list[_Ranks], _list_of(_Ranks)]
_TextList = Annotated[list[_Text], _list_of(_Text)]


def _optional(description: str) -> Any:
    return Field(default=None, description=description)


class KeyNames(BaseModel):
    """The keys of an in-house config, where they are not the common ones."""

    model_config = ConfigDict(extra="forbid", strict=True)

    d_model: _Text | None = _optional("The model's width.")
    d_ff: _Text | None = _optional("The FFN's width.")
    ratio: _Text | None = _optional("The FFN's width in multiples of d_model.")
    activation: _Text | None = _optional("The activation's or variant's name.")
    gated: _Text | None = _optional("Whether the FFN has a gate.")
    biases: _Text | None = _optional("Whether the FFN has biases.")
    layers: _Text | None = _optional("The number of layers.")
    experts: _Text | None = _optional("Routed experts in a layer.")
    top_k: _Text | None = _optional("Experts that run for each token.")


class SettingsFile(BaseModel):
    """The contents of glu.toml, or of [tool.glu] in pyproject.toml."""

    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        title="glu settings",
        alias_generator=lambda name: name.replace("_", "-"),
    )

    extend: _Path | None = _optional("Another settings file to start from.")
    select: list[_Text] | None = _optional("The rules to run; all by default.")
    extend_select: list[_Text] = Field([], description="Rules to run as well.")
    ignore: list[_Text] = Field([], description="Rules not to run.")
    per_file_ignores: dict[_Text, list[_Text]] = Field(
        {}, description="From a path pattern to the rules to ignore in those files."
    )
    exclude: list[_Text] = Field([], description="Path patterns that walks leave out.")
    tp: _RankList | None = _optional("Tensor-parallel ranks, one number or a list.")
    ep: _RankList | None = _optional("Expert-parallel ranks, one number or a list.")
    quant: _TextList | None = _optional("The quantization to be deployed, or a list.")
    engine: _Text | None = _optional("Whose rules apply: vllm, sglang, megatron or another.")
    group_size: _Number | None = _optional("Weights per scale, if not the scheme's default.")
    budget: _Amount | None = _optional('The most FFN parameters, such as "2.5B".')
    fail_on: FailOn | None = _optional("The lowest severity that exits with 1.")
    keys: KeyNames = Field(default_factory=KeyNames)
    families: dict[_Text, _Text] = Field(
        {}, description="From an in-house model_type to the known one that it is built like."
    )
    models: dict[_Text, _Code] = Field(
        {}, description="From a name to Python that builds a model. Only --build runs it."
    )
    builders: dict[_Text, _Code] = Field(
        {}, description="From a path pattern to the function that builds a model from such a path."
    )


def validate(table: object) -> SettingsFile:
    try:
        return SettingsFile.model_validate(table)
    except ValidationError as error:
        raise UsageError(_complaint(error.errors()[0])) from None


def _complaint(error: Any) -> str:
    key = ".".join(part for part in error["loc"] if isinstance(part, str))
    if error["type"] == "extra_forbidden":
        model = KeyNames if len(error["loc"]) > 1 else SettingsFile
        known = (field.alias or name for name, field in model.model_fields.items())
        return f"unknown setting {key!r}; {suggestion(error['loc'][-1], known)}"
    cause = "should be a table" if error["type"] == "model_type" else error["msg"]
    return f"{key or 'tool.glu'}: {cause.removeprefix('Value error, ').removeprefix('Input ')}"
