"""The JSON that callers see. docs/json.md lists the keys."""
