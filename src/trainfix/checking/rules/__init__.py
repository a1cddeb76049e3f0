"""One module a rule. Each marks a `judge(trace, rule)` with `@judges`, which tells `rule` what it
found.

A rule is broken only on positive evidence. What it cannot explain is "not checked".
"""
