"""TOML files read into msgspec Structs, with strict keys."""

import difflib
import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from cdi_rtc.errors import InputError

MAX_CHARACTERS = 1_000_000
MAX_KEY_PARTS = 32  # tomllib's time and memory grow as their square

_DEEP_KEY = re.compile(rf"""(?:\.[ \t]*[\w"'-]+[ \t]*){{{MAX_KEY_PARTS}}}""")

Struct = TypeVar("Struct")


def read_toml(path: Path, struct: type[Struct]) -> Struct:
    """The file's contents as a `struct`. Fields of type `Path` are taken from the file's own folder."""
    return convert(read_table(path), struct, path)


def read_table(path: Path) -> dict[str, Any]:
    """The file's contents, unchecked: for callers that lay them over a preset before `convert`."""
    text = ""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
        if not text:
            raise ValueError("it is empty")
        if len(text) > MAX_CHARACTERS:
            raise ValueError(f"it is over the limit of {MAX_CHARACTERS:,} characters")
        if _DEEP_KEY.search(text):
            raise ValueError(f"a key is over the limit of {MAX_KEY_PARTS} dotted parts")
        return tomllib.loads(text)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply") from None
    except ValueError as error:
        unseen = "; it holds no-break spaces, as text from a web page does" if "\xa0" in text else ""
        raise InputError(f"{path} cannot be read as TOML: {error}{unseen}") from None


def convert(table: dict[str, Any], struct: type[Struct], path: Path) -> Struct:
    """`table`, which came from `path`, as a `struct`. Numbers may be in quotes."""

    def to_path(wanted: type, value: object) -> Path:
        if wanted is not Path or not isinstance(value, str) or not value.strip():
            raise TypeError("Expected a file name in quotes")
        return Path(path).parent / Path(value).expanduser()

    try:
        _check_keys(table, inspect.type_info(struct), "")
        return msgspec.convert(table, struct, strict=False, dec_hook=to_path)
    except (msgspec.ValidationError, InputError) as error:
        raise InputError(f"{path}: {str(error).replace('`$.', '`')}") from None


def _check_keys(value: object, kind: inspect.Type, prefix: str) -> None:
    match kind, value:
        case inspect.Metadata(), _:
            _check_keys(value, kind.type, prefix)
        case inspect.UnionType(), _:
            for member in kind.types:
                _check_keys(value, member, prefix)
        case inspect.CollectionType(), list():
            for item in value:
                _check_keys(item, kind.item_type, prefix)
        case inspect.DictType(), dict():
            for key, item in value.items():
                _check_keys(item, kind.value_type, f"{prefix}{key}.")
        case inspect.StructType() | inspect.DataclassType(), dict():
            tag_field = getattr(kind, "tag_field", None)
            if tag_field and value.get(tag_field) != getattr(kind, "tag", None):
                return  # meant for another member of a tagged union
            fields = {field.encode_name: field.type for field in kind.fields}
            for key in value.keys() - {tag_field}:
                if key not in fields:
                    raise InputError(f"unknown key '{prefix}{key}'; {_advice(key, kind, prefix)}")
                _check_keys(value[key], fields[key], f"{prefix}{key}.")


def _advice(key: str, kind: inspect.StructType | inspect.DataclassType, prefix: str) -> str:
    """Names the nearest key of this table, or of a table just inside it."""
    inner = [field for field in kind.fields if isinstance(field.type, inspect.StructType | inspect.DataclassType)]
    keys = {
        field.encode_name: f"{table.encode_name}.{field.encode_name}"
        for table in inner
        for field in getattr(table.type, "fields", ())
    } | {field.encode_name: field.encode_name for field in kind.fields}
    nearest = difflib.get_close_matches(key.lower(), keys, 1, cutoff=0)
    return f"the nearest valid key is '{prefix}{keys[nearest[0]]}'" if nearest else "this table takes no keys"
