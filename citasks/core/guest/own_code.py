"""Tells the project's own code from a library's."""

import os
import site

from . import wheel_guard

_LIBRARIES = (
    *site.getsitepackages(),
    site.getusersitepackages(),
    os.path.dirname(os.__file__),
    os.path.normpath(os.path.join(__file__, "../../..")),  # citasks
)


INSTALLED = tuple(
    spelling + os.sep for folder in _LIBRARIES for spelling in (folder, os.path.realpath(folder))
)


def is_own(file: str) -> bool:
    """Say whether a file is the project's: a test, a helper, or a module of the package under test.

    This goes by the path's text, as it is asked while a test's mocks of `os.path` are in force.
    """
    is_library = file.startswith(INSTALLED) or "/site-packages/" in file.replace(os.sep, "/")
    is_absolute = file.startswith(os.sep) or file[1:3] == ":" + os.sep
    return file.startswith(wheel_guard.INSTALLED) or (is_absolute and not is_library)
