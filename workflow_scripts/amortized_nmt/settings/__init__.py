"""A study's settings: their schema, and reading them from YAML."""
