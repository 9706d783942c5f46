"""One attempt to fetch a model, in the environment that has huggingface_hub.

It reads its orders from standard input, and prints its answer as one line of JSON.
"""

import json
import os
import sys
from typing import Any, Dict, List


def fetch(name: str, revision: str, patterns: List[str], cache: str, timeout: float) -> Dict[str, Any]:
    from huggingface_hub import HfApi, hf_hub_download, snapshot_download
    from huggingface_hub.utils import filter_repo_objects

    model = HfApi().model_info(name, revision=revision, files_metadata=True, timeout=timeout)
    sizes = {file.rfilename: file.size for file in model.siblings}
    for pattern in patterns:
        if not list(filter_repo_objects(sizes, allow_patterns=pattern)):
            return {"unmatched": pattern, "names": list(sizes)}
    wanted = {file: sizes[file] for file in filter_repo_objects(sizes, allow_patterns=patterns or None)}
    snapshot = snapshot_download(name, revision=revision, allow_patterns=patterns or None, cache_dir=cache)
    # The library answers an outage with an older snapshot, and trusts any file that its cache has.
    if os.path.basename(snapshot) != model.sha:
        raise ConnectionError("the Hub did not deliver the commit {}".format(model.sha))
    for file, size in wanted.items():
        path = os.path.join(snapshot, file)
        if not os.path.isfile(path) or size not in (None, os.path.getsize(path)):
            hf_hub_download(name, file, revision=model.sha, cache_dir=cache, force_download=True)
        wanted[file] = os.path.getsize(path)
    return {"commit": model.sha, "sizes": wanted}


def describe_failure(error: BaseException) -> Dict[str, Any]:
    """Give the status of the Hub's answer too, which the library may have wrapped in another error."""
    failure: Dict[str, Any] = {"error": "{}: {}".format(type(error).__name__, " ".join(str(error).split()))}
    cause: Any = error
    while cause is not None and getattr(cause, "response", None) is None:
        cause = cause.__cause__
    if cause is not None:
        failure["status"] = cause.response.status_code
        failure["retry_after"] = cause.response.headers.get("Retry-After", "")
    return failure


if __name__ == "__main__":
    try:
        answer = fetch(**json.load(sys.stdin))
    except Exception as error:
        answer = describe_failure(error)
    sys.stdout.write("\n" + json.dumps(answer))
