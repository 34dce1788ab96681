"""The JSON that callers see. docs/reference/json.md lists the keys."""
