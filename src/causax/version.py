"""The release, apart from the package's front page so that any layer can name it."""

__version__ = "0.4.0"
