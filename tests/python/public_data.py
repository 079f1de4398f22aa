"""The optional directory of public data sets and tokenizers, from FOREVEC_DATA."""

import os
from pathlib import Path

# Test parameters: generated inputs always, and the public files too if they are available.
DATA_ORIGINS = ["generated", "public"] if os.environ.get("FOREVEC_DATA") else ["generated"]


def get_public_data_directory():
    return Path(os.environ["FOREVEC_DATA"])
