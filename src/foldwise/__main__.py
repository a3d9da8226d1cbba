"""`python -m foldwise`."""

from foldwise.cli.main import main

raise SystemExit(main())
