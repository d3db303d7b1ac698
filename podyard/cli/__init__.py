"""Holds the command line. Each command is one module, and a thin shell over the library."""
