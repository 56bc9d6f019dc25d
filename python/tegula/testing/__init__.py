"""One record per operator, and the checks that hold an operator to its record.

The generic tests, `tegula verify`, `tegula bench` and the operator table are all driven from the records. All but what
`tegula.kit` exports is private, and may change in any release.
"""
