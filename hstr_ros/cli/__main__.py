import sys

from hstr_ros.cli import main

sys.exit(main())
