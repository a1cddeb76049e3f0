"""One module a rule. Each has `judge(trace, rule)`, and tells `rule` what it found.

A rule is broken only on positive evidence. What it cannot explain is "not checked".
"""
