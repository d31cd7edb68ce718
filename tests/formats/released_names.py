"""The names that programs written for a release may use.

`python -m tests.formats.released_names` prints today's, in the form of `v1/names.txt`.
"""

import inspect
import json

import notify.plugin
import notify.testing
from notify.http.openapi import openapi
from notify.http.routes import API_ROUTES
from schemas.catalogue import schema_files


def public_names():
    for module in (notify.plugin, notify.testing):
        for name in module.__all__:
            yield f"{module.__name__}.{name}"
            if inspect.isfunction(function := getattr(module, name)):
                for parameter in inspect.signature(function).parameters:
                    yield f"{module.__name__}.{name}({parameter})"
    api = openapi(API_ROUTES)
    yield from (f"openapi schema {name}" for name in api["components"]["schemas"])
    for operations in api["paths"].values():
        yield from (f"openapi operation {each['operationId']}" for each in operations.values())
    for file, text in schema_files().items():
        yield from (f"{file} {name}" for name in json.loads(text).get("$defs", ()))


if __name__ == "__main__":
    print(*sorted(public_names()), sep="\n")
