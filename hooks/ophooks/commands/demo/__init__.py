"""`ophooks demo`, and the Connect stand-in that it shares with the tests."""
