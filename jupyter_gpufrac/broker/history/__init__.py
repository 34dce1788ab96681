"""Records what has happened.

`usage` keeps events and GPU-hours, `activity` keeps who worked when, and `metrics` serves
Prometheus.
"""
