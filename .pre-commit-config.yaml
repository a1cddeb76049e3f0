# Through dev.py, so that a commit meets the same locked tools as CI.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff and mypy
        entry: python3 dev.py lint
        language: system
        types_or: [python, toml]
        pass_filenames: false
      - id: records
        name: the records and the catalogue are current
        entry: python3 dev.py test -n0 -q tests/test_records.py tests/test_docs.py
        language: system
        files: ^(src|evidence|docs)/
        pass_filenames: false
