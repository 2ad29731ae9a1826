"""Holds the events on standard input to the OCSF schema that each names, and prints their classes."""

import json
import sys
from functools import cache
from typing import Any

from jsonschema import Draft202012Validator  # type: ignore[import-untyped]
from ocsf_json_schema import (  # type: ignore[import-untyped]
    OcsfJsonSchemaEmbedded,
    get_ocsf_schema,
)


@cache
def rules(version: str, class_uid: int, profiles: tuple[str, ...]) -> tuple[Any, Any]:
    """The validator for a class, and that class as the schema describes it."""
    schema = get_ocsf_schema(version=version)
    embedded = OcsfJsonSchemaEmbedded(schema)
    name = embedded.lookup_class_name_from_uid(class_uid=class_uid)
    made = embedded.get_class_schema(class_name=name, profiles=list(profiles))
    return Draft202012Validator(made), schema["classes"][name]


def problems(event: Any) -> list[str]:
    metadata = event["metadata"]
    validator, described = rules(
        metadata["version"], event["class_uid"], tuple(metadata["profiles"])
    )
    found = [error.message for error in validator.iter_errors(event)]
    # JSON Schema cannot say that a name is the caption of the id beside it.
    for name, attribute in described["attributes"].items():
        sibling = attribute.get("sibling")
        if "enum" in attribute and sibling in event and event[name] != 99:
            caption = attribute["enum"][str(event[name])]["caption"]
            if event[sibling] != caption:
                found.append(f"{sibling} is not {caption!r}")
    return found


events = [json.loads(line) for line in sys.stdin]
for event in events:
    if found := problems(event):
        sys.exit(f"{found} in {event}")
print(*sorted({event["class_uid"] for event in events}))
