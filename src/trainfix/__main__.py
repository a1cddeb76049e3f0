import sys

from trainfix.cli.main import main

sys.exit(main())
