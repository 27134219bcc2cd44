"""`python -m causax`."""

from causax.cli import main

raise SystemExit(main())
