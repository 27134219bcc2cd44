"""Reading, checking and standardising tables. Nothing here imports JAX."""

from causax.tables.check import Table, check_table
from causax.tables.messages import DataError, DataWarning

__all__ = ["DataError", "DataWarning", "Table", "check_table"]
