"""What runs inside a job. It starts fast, so it imports little."""
