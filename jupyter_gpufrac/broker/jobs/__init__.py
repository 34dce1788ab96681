"""Runs jobs.

The `manager` starts and stops them, and the `queue` keeps them ready for the policy. Each job has a
`runner` process, which outlives the broker, as well as `files` for its log and `cgroups` for its
limits. The `meter` measures what it uses, and `ended` keeps it afterwards.
"""
