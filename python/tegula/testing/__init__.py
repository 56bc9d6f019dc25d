"""One record per operator, and the checks that hold an operator to its record. Private: it may change in any release.

The generic tests, `tegula verify`, `tegula bench` and the operator table are all driven from the records.
"""
