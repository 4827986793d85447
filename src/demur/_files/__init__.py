"""Users' tables: the roles of their columns, joins, and tables of results."""
