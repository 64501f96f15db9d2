"""Tests of the darknet command."""
