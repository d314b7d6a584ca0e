"""Flows for grey and colour images."""

from smoothflow.images.builder import image_flow
from smoothflow.images.flow import ImageFlow, bits_per_dim, to_pixels
from smoothflow.images.local_flow import LocalImageFlow
from smoothflow.images.reading import Images, read_images

__all__ = [
    "ImageFlow",
    "Images",
    "LocalImageFlow",
    "bits_per_dim",
    "image_flow",
    "read_images",
    "to_pixels",
]
