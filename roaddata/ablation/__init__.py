"""The papers' tables as TOML files, and running any such table."""

from roaddata.ablation.running import ablate
from roaddata.ablation.table import Row, Table, built_in, read_table

__all__ = ["Row", "Table", "ablate", "built_in", "read_table"]
