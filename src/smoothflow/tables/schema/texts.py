"""Whole arrays of text at once: patterns through Arrow, and plain questions through their bytes.

Each call of a pattern compiles it anew, which for a short column costs more than matching does. So
the path of a clean file looks only at bytes.
"""

from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from smoothflow.tables.parts import Array

TEXT = pa.large_string()


def marks(flags: pa.Array) -> Array:
    """Arrow's truth values as NumPy's, with False for null."""
    flags = pc.and_kleene(flags, flags.is_valid()) if flags.null_count else flags
    return flags.to_numpy(zero_copy_only=False, writable=True)


def matches(text: pa.Array, pattern: str) -> Array:
    """Marks the texts that match the pattern from end to end."""
    return marks(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def holds(text: pa.Array, part: str) -> Array:
    """Marks the texts that hold `part`."""
    return marks(pc.match_substring(text, part))


def have_digits(text: pa.Array) -> Array:
    """Marks the texts, none of them null, that hold a digit."""
    data, offsets = bytes_of(text)
    return np.diff(np.searchsorted(np.flatnonzero(data - ord("0") < 10), offsets)) > 0


def groups(text: pa.Array, pattern: str) -> tuple[Array, dict[str, pa.Array]]:
    """Marks the texts that match, and gives each named group's text, which is "" elsewhere."""
    found = pc.extract_regex(text, f"^(?:{pattern})$")
    parts = zip(found.type, found.flatten(), strict=True)
    return marks(found.is_valid()), {field.name: pc.fill_null(part, "") for field, part in parts}


def distinct(text: pa.Array) -> tuple[Array, pa.Array]:
    """Each text's position among the distinct ones (-1 for null), and those as they first occur."""
    encoded = pc.dictionary_encode(text)
    codes = encoded.indices.fill_null(-1) if text.null_count else encoded.indices
    return codes.to_numpy(), encoded.dictionary


def bytes_of(text: pa.Array) -> tuple[Array, Array]:
    """All the bytes, and the offsets among them at which each text starts, and the last ends."""
    _, offsets, data = text.buffers()
    ends = np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset)
    found = np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]]
    return found, ends - ends[0] if ends[0] else ends


def other_bytes(text: pa.Array, usual: bytes) -> bytes:
    """The bytes that occur in the texts, beside digits and the `usual` ones. They may repeat."""
    data = bytes_of(text)[0]
    # ASCII has these signs just below the digits, so the two extremes rule out all the rest.
    if len(data) and data.min() >= ord("+") and data.max() <= ord("9"):
        present = data.tobytes()
        return bytes(sign for sign in b"+,-./" if sign not in usual and sign in present)
    return data.tobytes().translate(None, b"0123456789" + usual)


def trimmed(cells: pd.Series | pa.ChunkedArray) -> pa.Array:
    """A column of text without the spaces round its cells, and with null for the empty ones."""
    text = pa.array(cells.array) if isinstance(cells, pd.Series) else cells
    if isinstance(text, pa.ChunkedArray):
        text = text.chunk(0) if text.num_chunks == 1 else text.combine_chunks()
    text = text if text.type == TEXT else text.cast(TEXT)
    data, offsets = bytes_of(text)
    # As signed bytes, all that is not ASCII lies below the space too.
    if len(data) and data.view(np.int8).min() <= ord(" "):
        ends = data.take(np.concatenate([offsets[:-1], offsets[1:] - 1]), mode="clip")
        if ends.view(np.int8).min() <= ord(" "):
            text = pc.utf8_trim_whitespace(text)
            offsets = bytes_of(text)[1]
    is_filled = offsets[1:] > offsets[:-1]
    if is_filled.all() or text.null_count or text.offset:
        return without(text, ~is_filled)
    validity = pa.py_buffer(np.packbits(is_filled, bitorder="little"))
    return pa.Array.from_buffers(TEXT, len(text), [validity, *text.buffers()[1:]])


def without(text: pa.Array, unwanted: Array) -> pa.Array:
    """The texts with null in place of the marked ones."""
    return pc.if_else(unwanted, pa.scalar(None, text.type), text) if unwanted.any() else text


def are_among(text: pa.Array, words: Collection[str]) -> Array:
    """Marks the texts that equal one of the words."""
    return marks(pc.is_in(text, pa.array(list(words), text.type)))
