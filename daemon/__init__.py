"""The supervisor watches the cluster, schedules pods, and hands tasks to the workers."""
