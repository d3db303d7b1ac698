"""The read model of jobs: what each is doing, their order in the line, and their history."""
