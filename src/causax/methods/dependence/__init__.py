"""Rows that are not independent: finding out how, and tables whose rows are."""
