"""The work queues in Redis: the connection, RQ, the dispatch ledger and the workers' heartbeats."""
