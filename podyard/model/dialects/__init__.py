"""The ways in which schedulers let a pod join a gang. To add one, write its file and list it."""
