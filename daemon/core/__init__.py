"""What every component stands on: the shared context, Redis and the dispatch of tasks."""
