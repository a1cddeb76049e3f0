"""The patching machinery. It knows no framework.

Of these modules, `import trainfix` loads only session, selection, settings, index, importhook,
report and errors. They import nothing slow, not even typing or logging.
"""
