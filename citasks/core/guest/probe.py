"""Says, as JSON, what this interpreter really has. Usage: probe.py [--kernel] [MODULE_TO_IMPORT...]"""

import importlib
import importlib.util
import json
import os
import re
import sys
import sysconfig
from typing import Any, Callable, Dict, List

MARK = "citasks-probe:"


def main(arguments: List[str]) -> None:
    del sys.path[0]  # this folder's modules must not stand in for any that torch imports
    modules = [name for name in arguments if name != "--kernel"]
    failures = {name: failure_of(importlib.import_module, name) for name in modules}
    build = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
    facts = {
        "python": "%d.%d.%d" % sys.version_info[:3] + build,
        "sites": [path for path in sys.path if os.path.basename(path) in ("site-packages", "dist-packages")],
        "distributions": distributions(),
        "failures": {name: failure for name, failure in failures.items() if failure},
        "torch": torch_facts("--kernel" in arguments),
    }
    print("\n" + MARK + json.dumps(facts), flush=True)
    os._exit(0)  # torch takes long to shut down


def failure_of(action: Callable[..., object], *arguments: object) -> str:
    try:
        action(*arguments)
    except (Exception, SystemExit) as error:
        return "{}: {}".format(type(error).__name__, error)
    return ""


def distributions() -> Dict[str, Dict[str, Any]]:
    """Describe the installed packages, without importlib.metadata, which Python 3.6 lacks.

    Of two with one name, the first on the path counts.
    """
    found = {}  # type: Dict[str, Dict[str, Any]]
    for folder in filter(os.path.isdir, sys.path):
        for entry in sorted(os.listdir(folder)):
            if entry.endswith((".dist-info", ".egg-info")) or entry == "EGG-INFO":
                describe(os.path.join(folder, entry), found)
    return found


def describe(path: str, found: Dict[str, Dict[str, Any]]) -> None:
    text = read(os.path.join(path, "METADATA")) or read(os.path.join(path, "PKG-INFO")) or read(path)
    header = text.partition("\n\n")[0]
    name, version = (re.search(r"^%s: *(\S+)" % key, header, re.M) for key in ("Name", "Version"))
    commit = re.search(r'"commit_id": *"(\w+)"', read(os.path.join(path, "direct_url.json")))
    if name and version:
        requires = re.findall(r"^Requires-Dist: *([\w.-]+)", header, re.M)
        limits = re.findall(r"^Requires-Dist: *([\w.-]+)[^;\n]*(?:==|<)", header, re.M)
        facts = {
            "version": version.group(1),
            "requires": [normalise(package) for package in requires],
            "limits": [normalise(package) for package in limits],
            "commit": commit.group(1) if commit else "",
        }
        found.setdefault(normalise(name.group(1)), facts)


def torch_facts(try_kernel: bool) -> Dict[str, Any]:
    """Describe torch: from the module if it was imported, or else from its version file, at no cost."""
    torch = sys.modules.get("torch")  # type: Any
    if torch is None:
        spec = importlib.util.find_spec("torch")
        text = read(os.path.join(os.path.dirname(spec.origin), "version.py")) if spec and spec.origin else ""
        values = dict(re.findall(r"""^(\w+)(?::[^=]*)? *= *['"](.*)['"]""", text, re.M))
        return dict(values, version=values.get("__version__", ""))
    values = getattr(getattr(torch, "version", None), "__dict__", {})
    flags = getattr(getattr(torch, "_C", None), "_cuda_getArchFlags", lambda: "")  # needs no GPU
    has_numpy = importlib.util.find_spec("numpy") is not None
    return {
        **{name: value for name, value in values.items() if isinstance(value, str) and name[0] != "_"},
        "version": str(getattr(torch, "__version__", "")),
        "file": getattr(torch, "__file__", ""),
        "architectures": (flags() or "").split(),
        "has_mps": not failure_of(run_on_mps, torch),
        "numpy_failure": failure_of(lambda: torch.zeros(1).numpy()) if has_numpy else "",
        "kernel_failure": failure_of(lambda: (torch.ones(1, device="cuda") + 1).item()) if try_kernel else "",
    }


def run_on_mps(torch: Any) -> None:
    if not torch.backends.mps.is_available():
        raise LookupError("there is no MPS")
    (torch.ones(1, device="mps") + 1).item()


def normalise(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


if __name__ == "__main__":
    main(sys.argv[1:])
