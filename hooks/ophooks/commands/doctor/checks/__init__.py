"""The checks. Each is a pure function from a survey to findings."""
