"""Defines what can be set (`schema`), and how a file, variables and flags combine (`sources`)."""
