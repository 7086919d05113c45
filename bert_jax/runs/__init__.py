"""What each command does: from a config to a task, its data and a mesh."""
