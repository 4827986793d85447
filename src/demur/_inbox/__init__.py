"""The inbox: the page on which people label the rows that wait."""
