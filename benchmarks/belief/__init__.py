"""How true an exported state estimate is, which faults its surprise finds, and their cost."""
