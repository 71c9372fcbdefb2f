"""Choosing the family and the number of components, for one table or for each of many groups."""
