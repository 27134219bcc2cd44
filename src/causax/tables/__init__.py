"""Reading, checking and standardising tables. Nothing here imports JAX."""

from causax.tables.check import check_mixed_table, check_table, check_tables
from causax.tables.knowledge import Knowledge
from causax.tables.messages import DataError, DataWarning, TooManyFactors
from causax.tables.read import read_table
from causax.tables.table import Table

__all__ = [
    "DataError",
    "DataWarning",
    "Knowledge",
    "Table",
    "TooManyFactors",
    "check_mixed_table",
    "check_table",
    "check_tables",
    "read_table",
]
