"""All that can be read from a trace, as plain JSON, to compare one release with another."""

import math

# Only add names here together with a new folder of samples: older ones are compared on their own.
_ATTRIBUTES = {
    "Trace": "passes dropped threads findings phases notices environment light sources main_file "
    "duration_ns error",
    "Pass": "number status kind thread location parent parent_node nodes edges edge_slots "
    "edge_values roots handoffs start_ns duration_ns create_graph retain_graph error stopped_at "
    "saved",
    "Node": "index name ran thread device shapes dtypes start_ns end_ns duration_ns device_ns "
    "location module parameter region grad_norm saved_bytes grad_values saved_values",
    "DroppedPasses": "first last count unfinished nonfinite nodes duration_ns start_ns end_ns "
    "least_grad_norm greatest_grad_norm",
    "Phase": "kind thread start_ns duration_ns label",
    "SavedStorage": "node nbytes released_ns",
    "Thread": "native_id name role device",
    "Handoff": "kind from_thread to_thread from_node to_node wait_ns nbytes",
    "Finding": "kind severity location related message fix",
    "Location": "file line text cell",
}
_REFERENCES = {"parent": "number", "from_node": "index", "to_node": "index"}


def reading(value):
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        return {name: reading(item) for name, item in value.items()}
    if names := _ATTRIBUTES.get(type(value).__name__):
        return {name: _attribute(value, name) for name in names.split()}
    return [reading(item) for item in value]


def _attribute(owner, name):
    value = getattr(owner, name)
    if value is not None and name in _REFERENCES:
        return getattr(value, _REFERENCES[name])
    return reading(value)
