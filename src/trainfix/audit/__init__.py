"""Which known bugs a list of pins has. Nothing here looks at what is installed.

`files` reads any supported format into the records of `pin`; `exposure` holds them to the gates.
"""
