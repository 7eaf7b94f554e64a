"""Rewrites a query to read only the files and columns that it needs.

DuckDB takes longer to bind a view of 170 columns, and to open files that it then skips, than to read a week of
figures. Only plain cases are rewritten, and the answer is always that of the views and macros in `sql/`.
"""
