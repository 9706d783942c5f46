"""The features, a folder each. `part.py` in a folder shows what it attaches to.

Any folder may be deleted, with those that need it. The catalog outlasts it, so that an error can name it.
A part of your own needs no entry.
"""

# The parts in the order in which they are asked, each with the names that it adds.
CATALOG = {
    "data": {"project": ["data"], "suite": ["data"], "tasks": ["fetch-data"]},
    "mounts": {"project": ["mounts"], "suite": ["mounts"], "tasks": ["mount-data", "unmount-data"]},
    "system_packages": {"settings": ["system-packages"]},
    "known_failures": {"project": ["known-failures"]},
    "history": {},
    "curves": {"suite": ["curve"], "tasks": ["compare-curve"]},
    "coverage": {"suite": ["coverage"], "merged_files": {"coverage.xml": "", "coverage-html": ""}},
    "resume": {"flags": ["--resume-report"]},
    "devices": {
        "project": ["hardware"],
        "settings": ["reset"],
        "suite": ["devices", "gpu-memory"],
        "tasks": ["devices", "reset-gpus", "reset-ipus"],
    },
    "changed": {"suite": ["when-changed"], "flags": ["--changed-since"]},
    "pipelines": {
        "project": ["pipeline"],
        "suite": ["optional-on-forks"],
        "profile": ["on", "schedule", "drafts", "runs-on", "self-hosted-forks"],
        "profile_aliases": ["auto"],
        "tasks": ["matrix", "notify-slack", "pipeline"],
    },
    "bisect": {"profile": ["bisect-minutes"], "tasks": ["bisect"]},
    "page": {
        "merged_files": {
            "index.html": "content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:",
        },
    },
    "shell": {"tasks": ["exec"]},
    "bundle": {"tasks": ["bundle"]},
    "remote": {},
    "containers": {
        "project": ["container"],
        "settings": ["image"],
        "tasks": ["build-image", "prune-images", "run-container"],
    },
    "slurm": {"project": ["slurm"], "tasks": ["submit-slurm"]},
    "adopt": {"tasks": ["init"]},
}
