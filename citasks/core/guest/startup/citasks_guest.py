"""Makes citasks' folder importable as `citasks_guest`, without putting any other name on sys.path."""

import os

__path__ = [os.path.normpath(os.path.join(os.path.abspath(__file__), "../../../.."))]
