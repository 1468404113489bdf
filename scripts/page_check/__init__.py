"""Tests the page of `blockfuse explain --html` in a real browser."""
