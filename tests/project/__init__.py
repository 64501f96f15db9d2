"""Tests of the header as a file, the build, the packages, the examples and the docs."""
