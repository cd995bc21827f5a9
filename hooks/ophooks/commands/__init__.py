"""The subcommands of `ophooks`, but for `serve`."""
