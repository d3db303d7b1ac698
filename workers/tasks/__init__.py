"""The tasks that workers run, with a module or package for each kind."""
