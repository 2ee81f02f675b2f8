"""Replay bundles over torch versions, images and machines."""
