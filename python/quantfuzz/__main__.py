"""`python -m quantfuzz` is the command."""

import os
import sys

from quantfuzz._server import binary

os.execv(binary(), ["quantfuzz", *sys.argv[1:]])
