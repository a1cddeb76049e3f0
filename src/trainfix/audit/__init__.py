"""Which known bugs a list of pins has.

`files` hands each file to one of `readers`, which give the records of `pin`. `exposure` holds those
to the gates, and `assessment` weighs the result by the job's `configuration` and the options.
"""
