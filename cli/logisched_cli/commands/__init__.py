"""Each module's `app` is merged into the logisched command."""
