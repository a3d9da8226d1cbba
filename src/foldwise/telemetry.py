"""Disables the telemetry of dependencies, in this process and in those that it starts."""

import os
import sys

_OPT_OUT_VARIABLES = (
    "ORT_DISABLE_TELEMETRY",  # ONNX Runtime reads it once, when its library loads.
    "HF_HUB_DISABLE_TELEMETRY",  # huggingface_hub and its transfer client, hf-xet
)


def disable_telemetry() -> None:
    """Set each dependency's opt-out variable. Importing any foldwise module calls this first."""
    os.environ.update(dict.fromkeys(_OPT_OUT_VARIABLES, "1"))
    # The calling program may have imported huggingface_hub, which has then read its variable already.
    if hub_constants := sys.modules.get("huggingface_hub.constants"):
        vars(hub_constants)["HF_HUB_DISABLE_TELEMETRY"] = True
