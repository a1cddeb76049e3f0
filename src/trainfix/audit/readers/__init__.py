"""One module a source. Each gives the items of `pin`; `formats` chooses among them."""
