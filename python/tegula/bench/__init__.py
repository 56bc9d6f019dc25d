"""Times operators beside their peers and the machine's limits. Private: `tegula bench` is its interface."""
