"""The command line: arguments in, files out. JAX loads only when a command fits something."""

from causax.cli.main import main

__all__ = ["main"]
