"""Reading, checking and standardising tables. Nothing here imports JAX."""

from causax.tables.check import Table, check_mixed_table, check_table, check_tables
from causax.tables.messages import DataError, DataWarning, TooManyFactors
from causax.tables.read import read_table

__all__ = [
    "DataError",
    "DataWarning",
    "Table",
    "TooManyFactors",
    "check_mixed_table",
    "check_table",
    "check_tables",
    "read_table",
]
