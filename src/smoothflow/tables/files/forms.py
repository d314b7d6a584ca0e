"""New values in the form of their file: its spelling in text, and its types in Parquet."""

import re
from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from smoothflow.tables.files.writing import as_text, common_type
from smoothflow.tables.schema.notation import Spelling


def spelled(values: pd.Series, spelling: Spelling | None, decimal: str) -> pd.Series:
    """Values as text in a column's spelling, for a file with this decimal mark. Gaps stay gaps."""
    values = values.infer_objects()
    if spelling is None or not (values.dtype.kind in "iuf" or spelling.layout):
        return as_text(values, decimal)
    thousands = spelling.thousands
    thousands = {".": ",", ",": "."}[decimal] if thousands == decimal else thousands
    spelling = replace(spelling, decimal=decimal, thousands=thousands)
    # Bare numbers are most cells of most tables, and Arrow writes them ten times as fast.
    is_bare = spelling == Spelling(decimal=decimal)
    return as_text(values, decimal) if is_bare else spelling.write(values)


def common_spelling(own: Spelling | None, usual: Spelling | None) -> Spelling | None:
    """A file's `own` spelling for a model's values, or the model's if the file shows none."""
    if own is None or not own.facts():
        return usual
    return own if usual is None or own.places is None else replace(own, places=usual.places)


def in_type(values: pd.Series, kind: pa.DataType) -> pd.Series:
    """Values in a type of Arrow, or as they are if it cannot hold them."""
    try:
        array = pa.array(values.infer_objects(), from_pandas=True)
        if pa.types.is_decimal(kind):
            array = array.cast(pa.float64())
        # A time that is finer than its column's unit is rounding error.
        array = array.cast(kind, safe=not pa.types.is_temporal(kind))
    except pa.ArrowException:
        return values
    return pd.Series(pd.arrays.ArrowExtensionArray(array), values.index)


def with_values(cells: pd.Series, values: pd.Series) -> pd.Series:
    """Typed `cells` with `values` put in wherever there are some, in a wider type if need be."""
    old, is_new = pa.chunked_array(pa.array(cells, from_pandas=True)), values.notna().to_numpy()
    if pa.types.is_dictionary(old.type):
        return _with_labels(old.combine_chunks(), values).set_axis(cells.index)
    new = pa.array(in_type(values, old.type), from_pandas=True)
    if new.type != old.type:
        kind = common_type([old.type, new.type])
        old, new = old.cast(kind, safe=False), new.cast(kind, safe=False)
    return pd.Series(pd.arrays.ArrowExtensionArray(pc.if_else(is_new, new, old)), cells.index)


def _with_labels(cells: pa.DictionaryArray, values: pd.Series) -> pd.Series:
    """The categories keep their order, and new ones come last."""
    new = pa.array(values.astype(object), from_pandas=True).cast(cells.type.value_type)
    labels = pc.unique(pa.concat_arrays([cells.dictionary, new.drop_null()]))
    codes = pc.coalesce(pc.index_in(new, labels), cells.indices.cast(pa.int32()))
    if len(labels) == len(cells.dictionary):
        codes = codes.cast(cells.type.index_type)
    merged = pa.DictionaryArray.from_arrays(codes, labels, ordered=cells.type.ordered)
    return pd.Series(pd.arrays.ArrowExtensionArray(merged))


def named_type(name: str) -> pa.DataType | None:
    """The type that Arrow writes as `name`, if it is a plain or a decimal one."""
    if sizes := re.fullmatch(r"decimal(128|256)\((\d+), (\d+)\)", name):
        return getattr(pa, f"decimal{sizes[1]}")(int(sizes[2]), int(sizes[3]))
    try:
        return pa.type_for_alias(name)
    except ValueError:
        return None
