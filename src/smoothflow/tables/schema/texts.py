"""Patterns applied to a whole array of text at once."""

import pyarrow as pa
import pyarrow.compute as pc

from smoothflow.tables.parts import Array


def marks(flags: pa.Array) -> Array:
    """Arrow's truth values as NumPy's, with False for null."""
    return pc.fill_null(flags, False).to_numpy(zero_copy_only=False, writable=True)


def matches(text: pa.Array, pattern: str) -> Array:
    """Marks the texts that match the pattern from end to end."""
    return marks(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def holds(text: pa.Array, part: str) -> Array:
    """Marks the texts that hold `part`."""
    return marks(pc.match_substring(text, part))


def groups(text: pa.Array, pattern: str) -> tuple[Array, dict[str, pa.Array]]:
    """Marks the texts that match, and gives each named group's text, which is "" elsewhere."""
    found = pc.extract_regex(text, f"^(?:{pattern})$")
    parts = zip(found.type, found.flatten(), strict=True)
    return marks(found.is_valid()), {field.name: pc.fill_null(part, "") for field, part in parts}


def distinct(text: pa.Array) -> tuple[Array, pa.Array]:
    """Each text's position among the distinct ones (-1 for null), and those as they first occur."""
    encoded = pc.dictionary_encode(text)
    return pc.fill_null(encoded.indices, -1).to_numpy(), encoded.dictionary
