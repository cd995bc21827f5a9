"""What should exist, decided in pure functions. Time and tokens come in as arguments."""
