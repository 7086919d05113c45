"""Whether a bucket is near a TPU. Bytes that cross regions are billed, and training moves many."""

import logging
from typing import Any

from bert_jax.errors import InputError

log = logging.getLogger(__name__)

_NAMED_PAIRS: dict[str, tuple[str, ...]] = {
    "asia1": ("asia-northeast1", "asia-northeast2"),
    "eur4": ("europe-north1", "europe-west4"),
    "eur5": ("europe-west1", "europe-west2"),
    "eur7": ("europe-west2", "europe-west3"),
    "eur8": ("europe-west3", "europe-west6"),
    "nam4": ("us-central1", "us-east1"),
}
_CONTINENTS = {"us": "us-", "eu": "europe-", "asia": "asia-"}


def check_distance(bucket: str, facts: dict[str, Any], region: str, *, allow_far: bool) -> None:
    """`facts` is the bucket as the Cloud Storage API describes it."""
    location = facts["location"].lower()
    chosen = [place.lower() for place in facts.get("customPlacementConfig", {}).get("dataLocations", [])]
    places = chosen or _NAMED_PAIRS.get(location, (location,))
    if any(place == region or place.startswith(region + "-") for place in places):  # A zone, at times.
        return
    distance = f"{bucket} is in {' and '.join(places)}, and the TPU is in {region}"
    if not chosen and location in _CONTINENTS and region.startswith(_CONTINENTS[location]):
        log.warning(f"{distance}. Traffic with a multi-region bucket is billed; with one in {region}, not.")
    elif allow_far:
        log.warning(f"{distance}. Every batch and checkpoint is billed as traffic between regions.")
    else:
        raise InputError(
            f"{distance}, so every batch and checkpoint would be billed as traffic between regions. "
            f"Use a bucket in {region}, or pass --allow-far-bucket to pay for it."
        )
