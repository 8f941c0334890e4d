"""What `onnx.defs` says of some operators, over all their versions in a range of opsets."""

import onnx.defs

OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional


def choices(stage, operators, oldest, newest):
    """Each attribute and each optional input or output, with the name that the schema gives it."""
    found = {}
    for operator in operators:
        for opset in range(oldest, newest + 1):
            if not onnx.defs.has(operator, opset):
                continue
            schema = onnx.defs.get_schema(operator, opset)
            found.update({f"{operator} {name}": name for name in schema.attributes})
            for role, places in (("input", schema.inputs), ("output", schema.outputs)):
                for at, place in enumerate(places):
                    if place.option == OPTIONAL:
                        found[f"{operator} {role} {at}"] = place.name
                        found[f"{operator} no {role} {at}"] = f"no {place.name}"
    return found
