"""A bundle that does not fit in one file."""

import random

from bundles import RECORDED, with_files

from reprobundle.bundle.read import open_bundle
from reprobundle.bundle.write import write_bundle


def with_companion(path):
    """Writes the bundle, and returns the path of its companion."""
    with open_bundle(RECORDED / "conv_feature_map.zip") as bundle:
        manifest = write_bundle(with_files(bundle, {"weights.pt": random.Random(0).randbytes(200_000)}), path, 100_000)
    return path.with_name(manifest.companion.name)
