# ruff's checks and formatting, on the tests too, and strict mypy on the source.

make lint
